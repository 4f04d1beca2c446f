"""The manual builds as a site. In strict mode, a broken link or a page left out is an error."""

import json
from pathlib import Path

from mkdocs.commands.build import build
from mkdocs.config import load_config

import nnunet_organbench


def test_the_site_builds_and_its_search_finds_every_public_name(tmp_path):
    build(
        load_config(
            str(Path(__file__).parents[1] / "mkdocs.yml"), site_dir=str(tmp_path), strict=True
        )
    )

    index = json.loads((tmp_path / "search/search_index.json").read_text())
    places = {entry["location"] for entry in index["docs"]}
    assert {f"api.html#nnunet_organbench.{name}" for name in nnunet_organbench.__all__} <= places
