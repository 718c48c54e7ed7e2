"""What the source of the core and the dialects may mention, beyond what import-linter sees."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest

import quartzite_core as core

CORE = Path(core.__file__).parent
#: Their names count as private, though they have no underscore.
UNDOCUMENTED = ("alembic.util", "sqlalchemy.util", "sqlalchemy.sql.type_api")


def test_the_core_names_no_database_or_driver():
    names = set()
    for dialect in core.installed_dialects():
        backend = dialect.require_backend()
        names |= {dialect.name, dialect.title, *dialect.schemes}
        names |= {*backend.drivers, *backend.async_drivers}
    named = re.compile("|".join(map(re.escape, names)), re.IGNORECASE)
    lines = [
        f"{path.relative_to(CORE)}: {line}"
        for path in CORE.rglob("*.py")
        for line in path.read_text(encoding="utf-8").splitlines()
    ]

    assert {"postgresql", "SQL Server", "mariadb", "psycopg"} <= names
    assert len(lines) > 1000
    assert list(filter(named.search, lines)) == []


def private_uses(source):
    """The private names that `source` takes from anything but its own objects and packages."""
    names = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(ast.Name("self" | "cls")):
                pass
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                names.append(name)
            case ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [_, ast.Constant(name), *_]):
                names.append(name)
            case ast.Import(aliases):
                names += [part for alias in aliases for part in alias.name.split(".")]
            case ast.ImportFrom(module, aliases) if not module.startswith("quartzite"):
                names += [*module.split("."), *(alias.name for alias in aliases)]
                if module in UNDOCUMENTED:
                    names += [f"_{each.name}" for each in aliases if each.name != "CommandError"]
    named_tuple_api = ("_make", "_replace", "_asdict", "_fields")
    return [name for name in names if re.match("_[^_]", name) and name not in named_tuple_api]


@pytest.mark.parametrize(
    "source",
    [
        "a._x",
        "self.a._x",
        "f(_x=1)",
        "getattr(a, '_x')",
        "import a._x",
        "from a import _x",
        "from alembic.util import x",
    ],
)
def test_each_way_to_use_a_private_api_is_noticed(source):
    assert private_uses(source) == ["_x"]


@pytest.mark.parametrize("name", ["core", *(dialect.name for dialect in core.installed_dialects())])
def test_only_compat_modules_use_private_apis(name):
    package = Path(import_module(f"quartzite_{name}").__file__).parent
    users = {
        str(path.relative_to(package)): uses
        for path in package.rglob("*.py")
        if (uses := private_uses(path.read_text(encoding="utf-8")))
    }

    assert list(users) == [path.name for path in package.glob("_compat.py")], users
