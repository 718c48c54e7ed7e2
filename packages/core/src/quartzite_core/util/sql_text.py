"""Splits SQL text into tokens, parenthesised groups and lists. It knows no grammar."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Self

_CLOSING = {"(": ")", "[": "]"}


class Term(str):
    """A token or a whole parenthesised group, with its place in the text that it came from."""

    start: int
    end: int

    @classmethod
    def at(cls, text: str, start: int, end: int) -> Self:
        term = cls(text[start:end])
        term.start, term.end = start, end
        return term

    @property
    def is_group(self) -> bool:
        return self.startswith("(")


class Lexer:
    def __init__(self, *, backslash_escapes: bool = False, bracketed_names: bool = False) -> None:
        escaped = r"'(?:[^'\\]|\\.|'')*'"
        names = r'"(?:[^"]|"")*"|`(?:[^`]|``)*`' + r"|\[[^\]]*\]" * bracketed_names
        text = escaped if backslash_escapes else rf"[eE]{escaped}|'(?:[^']|'')*'"
        self._name = re.compile(rf"{names}|[^\W\d][\w$]*")
        self._token = re.compile(
            rf"(?P<comment>--[^\n]*|/\*.*?\*/)|{text}|{names}|(?P<tag>\$\w*\$).*?(?P=tag)"
            r"|\d+\.?\d*(?:[eE][-+]?\d+)?(?!\w)|[\w$]+|::|\S",
            re.DOTALL,
        )
        # A definition is split once for each thing that is read from it, and again for each plan.
        self._known_terms = lru_cache(maxsize=1024)(self._find_terms)

    def tokens(self, text: str) -> list[str]:
        return [match[0] for match in self._matches(text)]

    def terms(self, text: str) -> list[Term]:
        """Return the tokens that are outside parentheses, and each outermost group as one term."""
        return list(self._known_terms(text))

    def _find_terms(self, text: str) -> list[Term]:
        terms, depth, start = [], 0, 0
        for match in self._matches(text):
            if depth == 0:
                start = match.start()
            depth += (match[0] in _CLOSING) - (match[0] in _CLOSING.values())
            if depth == 0:
                terms.append(Term.at(text, start, match.end()))
        return terms

    def items(self, text: str) -> list[str]:
        """Split a list at the commas that are outside parentheses."""
        lists: list[list[Term]] = [[]]
        for term in self.terms(text):
            if term == ",":
                lists.append([])
            else:
                lists[-1].append(term)
        return [text[terms[0].start : terms[-1].end] for terms in lists if terms]

    def unwrap(self, text: str) -> str:
        """Remove the parentheses, spaces and comments around a whole expression."""
        while len(terms := self.terms(text)) == 1 and terms[0].is_group:
            text = terms[0][1:-1]
        return text[terms[0].start : terms[-1].end] if terms else text

    def is_name(self, token: str) -> bool:
        return self._name.fullmatch(token) is not None

    def _matches(self, text: str) -> Iterator[re.Match[str]]:
        return (match for match in self._token.finditer(text) if not match["comment"])
