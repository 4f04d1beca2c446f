"""MkDocs hooks. They add the pages that lie outside docs/, and the API reference."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import nnunet_organbench

ROOT = Path(__file__).parents[1]
OUTSIDE = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
}
API = "# Python API\n\nImport each of these names from `nnunet_organbench`.\n\n"


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = {
        page: (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        for source, page in OUTSIDE.items()
    }
    names = sorted(nnunet_organbench.__all__, key=str.swapcase)
    pages["api.md"] = API + "".join(f"::: nnunet_organbench.{name}\n\n" for name in names)
    for page, content in pages.items():
        files.append(File.generated(config, page, content=content))


def on_page_markdown(markdown: str, **_: object) -> str:
    for source, page in OUTSIDE.items():
        markdown = markdown.replace(f"](../{source}", f"]({page}")
    return markdown
