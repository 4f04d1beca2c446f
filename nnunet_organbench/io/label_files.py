"""Files that name label ids: ours, nnU-Net's, ITK-SNAP's, 3D Slicer's and TotalSegmentator's."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json, read_text
from nnunet_organbench.io.readers.formats import open_volume, volume_name
from nnunet_organbench.settings import read_toml

# ITK-SNAP: the id, three colours, opacity, two switches and the name.
_ITK_SNAP_LINE = re.compile(r'^ *(\d+)(?:[ \t]+[\d.]+){6}[ \t]+"(.*)"', re.MULTILINE)
# A colour table of 3D Slicer or FreeSurfer: the id, the name, three colours and opacity.
_COLOUR_LINE = re.compile(r"^ *(\d+)[ \t]+([^\s=#]+)(?:[ \t]+[\d.]+){3,4}\s*$", re.MULTILINE)
_UNUSED = ("(none)", "invalid", "")  # what Slicer calls the ids between those in use


def read_label_table(path: Path) -> dict[str, Any]:
    """Read any of these files into the shape of our TOML presets."""
    if path.suffix.lower() == ".json":
        return as_label_table(read_json(path), str(path))
    if path.suffix.lower() == ".csv":
        return _by_name(_colour_rows(path))
    if volume_name(path):
        return _by_name(open_volume(path).table.items())
    text = read_text(path)
    lines = _ITK_SNAP_LINE.findall(text) or _COLOUR_LINE.findall(text)
    return _by_name(lines) if lines else read_toml(path)


def as_label_table(content: Any, source: str) -> dict[str, Any]:
    """Take nnU-Net v2's name-to-id table, or the id-to-name table of v1 and the Decathlon."""
    labels = content.get("labels", content) if isinstance(content, Mapping) else None
    if not isinstance(labels, Mapping):
        raise InputError(f'{source} has no table "labels". Give a dataset.json that names its ids.')
    if all(str(key).isdecimal() and isinstance(name, str) for key, name in labels.items()):
        return _by_name(labels.items())
    organs = dict(labels)
    return {"ignore": organs.pop("ignore", None), "organs": organs}


def _colour_rows(path: Path) -> Iterable[tuple[str, str]]:
    from nnunet_organbench.io.sheets import read_sheet  # imports pandas

    columns = {"id": ("LabelValue", "value", "index"), "name": ("organ", "structure")}
    sheet = read_sheet(path, columns, required=columns)
    return zip(sheet.names("id"), sheet.text("name"), strict=True)


def _by_name(rows: Iterable[tuple[Any, str]]) -> dict[str, Any]:
    organs: dict[str, list[Any]] = {}
    for label, name in rows:
        if name not in _UNUSED:
            organs.setdefault(name, []).append(label)
    return {"organs": organs}
