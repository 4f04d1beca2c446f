"""Imports point one way, as docs/layout.md draws them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_package_imports_from_one_above_it():
    rows = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/layout.md").read_text(), re.MULTILINE)
    packages = [path.parent.name for path in ROOT.glob("nnunet_organbench/*/__init__.py")]
    order = [name for name in rows if name in packages]
    assert sorted(order) == sorted(packages)

    for place, package in enumerate(order):
        for path in (ROOT / "nnunet_organbench" / package).rglob("*.py"):
            imported = set(re.findall(r"from nnunet_organbench\.(\w+)", path.read_text()))
            assert not imported & set(order[:place]), path
