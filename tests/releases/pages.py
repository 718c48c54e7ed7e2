"""What a release's user docs show: code blocks, commands and names."""

import ast
import re
import shlex
import textwrap

from markdown_it import MarkdownIt

from tests.doc_examples import BLOCK
from tests.releases.installing import ROOT, run, why_missing

#: These pages describe the project's insides, which may change freely.
FOR_CONTRIBUTORS = {"architecture.md", "contributing.md", "fault-testing.md", "releasing.md"}
PAGES = ("README.md", "docs/**/*.md", "examples/*/README.md")
DOTTED = re.compile(r"[A-Za-z]\w*(?:\.[A-Za-z]\w*)*")


def pages_with_python(commit):
    """Read from git, since tests are collected before a release is installed."""
    if why_missing(commit):
        return ["README.md"]  # One test remains, to say why the rest cannot run.
    paths = [f":(glob){pattern}" for pattern in PAGES]
    found = run("git", "grep", "-l", "^ *```py", commit, "--", *paths, cwd=ROOT)
    return [line.partition(":")[2] for line in found.splitlines()]


def user_pages(source):
    pages = sorted(page for pattern in PAGES for page in source.glob(pattern))
    return [page.read_text(encoding="utf-8") for page in pages if page.name not in FOR_CONTRIBUTORS]


def excused_blocks(source, subject=""):
    """Each block whose `not run` comment names this subject, with the page that it is on."""
    return {
        textwrap.dedent(block["code"]): page
        for page in user_pages(source)
        for block in BLOCK.finditer(page)
        if block["excuse"] and subject in block["excuse"]
    }


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page)


def code_spans(page):
    inner = (child for token in tokens_of(page) for child in token.children or ())
    return [child.content for child in inner if child.type == "code_inline"]


def command_lines(page):
    """The arguments of each `quartzite` command in a shell block, or after a prompt in another."""
    for token in tokens_of(page):
        if token.type == "fence":
            prompt = "" if token.info == "sh" else r"\$ "
            text = token.content.replace("\\\n", " ")
            for line in re.findall(rf"^{prompt}quartzite (.*)", text, re.MULTILINE):
                yield shlex.split(line, comments=True)


def names_in_code(code):
    """The full path of all that a block imports from Quartzite, and of what it looks up there."""
    nodes, imported = list(ast.walk(ast.parse(code))), {}
    for node in nodes:
        if isinstance(node, ast.Import):
            imported |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
    paths = set(imported.values())
    for node in nodes:
        if isinstance(node, ast.Attribute) and DOTTED.fullmatch(path := ast.unparse(node)):
            first, _, rest = path.partition(".")
            paths.add(f"{imported.get(first, first)}.{rest}")
    return paths


def names_in_prose(page):
    """The name that each code span starts with. A table's row may also list a name's members."""
    names = {match[0] for span in code_spans(page) if (match := DOTTED.match(span))}
    for owner, row in re.findall(r"^\| `(scheduler[\w.]*)` \|(.*)", page, re.MULTILINE):
        names |= {f"{owner}.{member}" for member in re.findall(r"`(\w+)`", row)}
    return names
