"""MkDocs hooks. They add the files that lie outside docs/, and the API reference."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import nnunet_organbench

ROOT = Path(__file__).parents[1]
LINK_OUT_OF_DOCS = re.compile(r"\]\(\.\./([^)#]+)")
API = "# Python API\n\nImport each of these names from `nnunet_organbench`.\n\n"


def site_path(path: str) -> str:
    """A browser shows a source file only if it is named as text."""
    return "index.md" if path == "README.md" else path if path.endswith(".md") else f"{path}.txt"


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = "".join(page.content_string for page in files.documentation_pages())
    for path in {"README.md", "CHANGELOG.md", *LINK_OUT_OF_DOCS.findall(pages)}:
        text = (ROOT / path).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, site_path(path), content=text))
    names = sorted(nnunet_organbench.__all__, key=str.swapcase)
    reference = API + "".join(f"::: nnunet_organbench.{name}\n\n" for name in names)
    files.append(File.generated(config, "api.md", content=reference))


def on_page_markdown(markdown: str, **_: object) -> str:
    return LINK_OUT_OF_DOCS.sub(lambda link: f"]({site_path(link[1])}", markdown)
