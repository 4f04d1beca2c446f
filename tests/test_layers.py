"""Imports point one way, as docs/layout.md draws them, and each library is declared."""

import ast
import re
import sys
from importlib.metadata import packages_distributions
from importlib.util import resolve_name
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name

ROOT, PACKAGE = Path(__file__).parents[1], "nnunet_organbench"
SOURCES = sorted((ROOT / PACKAGE).rglob("*.py"))
LOADERS = {"import_module", "__import__", "resolve_name"}


def imports(source, package):
    """Return the dotted names that a module of `package` imports, in any form and at any depth."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names |= {f"{module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] in LOADERS:
            first = node.args[0]
            text = first.values[0] if isinstance(first, ast.JoinedStr) else first
            if isinstance(text, ast.Constant):
                names.add(resolve_name(text.value, package))
    return names


def imports_of(path):
    return imports(path.read_text(), ".".join(path.relative_to(ROOT).parent.parts))


def declared(file):
    lines = (ROOT / f"requirements/{file}.txt").read_text()
    return {*re.findall(r"^[\w-]+", lines, re.MULTILINE)}


@pytest.mark.parametrize(
    "line",
    [
        "import nnunet_organbench.cli.main as m",
        "from nnunet_organbench import cli",
        "from ..cli import main",
        "from .. import cli",
        "def late():\n    from nnunet_organbench.cli.main import main",
        "importlib.import_module('nnunet_organbench.cli')",
        "import_module(f'nnunet_organbench.cli.{name}')",
    ],
)
def test_every_form_of_import_is_seen(line):
    (name,) = imports(line, f"{PACKAGE}.io")
    assert name.split(".")[:2] == [PACKAGE, "cli"]


def test_no_module_imports_from_a_package_above_it():
    rows = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/layout.md").read_text(), re.MULTILINE)
    packages = [path.parent.name for path in ROOT.glob(f"{PACKAGE}/*/__init__.py")]
    order = [name for name in rows if name in packages]
    assert sorted(order) == sorted(packages)
    # The modules beside the packages lie below them all, and the public names above.
    beside = [path.stem for path in ROOT.glob(f"{PACKAGE}/*.py")]
    level = {name: place for place, name in enumerate(order)} | dict.fromkeys(beside, len(order))
    level["__init__"] = -1

    upward = [
        (str(path.relative_to(ROOT)), name)
        for path in SOURCES
        for name in imports_of(path)
        if name.startswith(f"{PACKAGE}.")
        and level.get(name.split(".")[1], -1)
        < level[path.relative_to(ROOT / PACKAGE).parts[0].removesuffix(".py")]
    ]
    assert upward == []


def test_the_declared_dependencies_are_those_that_the_code_imports():
    # Triton comes with torch's CUDA builds, and mamba-ssm is an extra.
    others = {PACKAGE, "triton", "mamba_ssm", *sys.stdlib_module_names}
    modules = {name.split(".")[0] for path in SOURCES for name in imports_of(path)} - others
    owners = packages_distributions()
    imported = {canonicalize_name(owners[module][0]) for module in modules}

    bounded_for_nnunet = {"batchgenerators"}
    assert declared("scoring") | declared("training") == imported | bounded_for_nnunet
