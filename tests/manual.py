"""The code blocks, commands and links that the README and the docs show, for tests to run."""

import os
import shlex
import subprocess
import sysconfig
from glob import glob
from pathlib import Path

from markdown_it import MarkdownIt

from nnunet_organbench.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", *sorted(glob("docs/*.md", root_dir=ROOT))]


def tokens(page):
    """Parse a page, such as "docs/study.md"."""
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def blocks(page, language):
    """Return the text of each code block in that language. An unmarked block is "sh"."""
    fences = (token for token in tokens(page) if token.type == "fence")
    return [fence.content for fence in fences if (fence.info or "sh") == language]


def commands(page, start=""):
    """Return the shell lines that begin with `start`, without their comments."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    typed = (f" {line}".partition(" #")[0].strip() for line in lines)
    return [line for line in typed if line and line.startswith(start)]


def words(line):
    """Split a line as a shell in the current folder would, with `$NAME` and `*` expanded."""
    expanded = map(os.path.expandvars, shlex.split(line))
    return [match for word in expanded for match in sorted(glob(word)) or [word]]


def run(line, swaps=None):
    """Run a line in the current folder, after replacing each text in `swaps` with its value.

    Our own commands run in this process, which spares the imports.
    """
    for shown, actual in (swaps or {}).items():
        line = line.replace(shown, str(actual))
    program, *arguments = words(line)
    if program == "organbench-evaluate":
        status = main(["evaluate", *arguments])
    elif program == "organbench":
        status = main(arguments)
    else:
        status = subprocess.call([Path(sysconfig.get_path("scripts")) / program, *arguments])
    assert status == 0, line


def run_python(page, **names):
    """Run a page's Python blocks in order, given `names`, and return the names they leave."""
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), names)
    return names
