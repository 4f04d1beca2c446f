"""TotalSegmentator (Wasserthal et al. 2023), v1 or v2: an external cohort in AMOS's labels."""

import re
import shutil
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import nibabel as nib
import pandas as pd

from nnunet_organbench.datasets.layout import source_of
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest, json_bytes, read_text, user_path
from nnunet_organbench.io.cases import find_masks, list_masks
from nnunet_organbench.io.labels import LabelSet, load_label_set
from nnunet_organbench.io.readers.formats import open_volume
from nnunet_organbench.io.readers.maps import read_mask_folder
from nnunet_organbench.io.sheets import column_key, csv_bytes, read_sheet
from nnunet_organbench.io.written import Owner, Written
from nnunet_organbench.processes import for_each, usable_cores
from nnunet_organbench.wording import listing

MANIFEST = "manifest.csv"
ABDOMINAL_ORGANS = ("liver", "spleen", "pancreas")
RULE = "liver, spleen and pancreas all labelled"
_LABEL_SET = "labels/dataset.json"
_CASE_COLUMN = {"case": ["image_id", "case_id", "subject"]}


def convert_totalsegmentator(
    source: str | Path,
    out: str | Path,
    *,
    cases: int = 100,
    seed: int = 0,
    case_list: str | Path | None = None,
) -> pd.DataFrame:
    """Write `out/images`, `out/labels` and `out/manifest.csv`, and return the manifest.

    The subjects are put in the order of SHA-256("SEED:NAME"), and the first `cases` whose liver,
    spleen and pancreas are all labelled are taken. That order is the same on every machine.

    Args:
        source: The folder with `meta.csv` and one folder for each subject.
        out: A new folder, or the same cohort's, which is then completed. Edits are kept.
        cases: How many to draw.
        seed: Of the draw.
        case_list: Takes these cases instead: a manifest, or a file with one name a line.
    """
    source, out = user_path(source), user_path(out)
    subjects = find_subjects(source, cases, case_list)
    layout = _layout(source / subjects[0])
    meta = _read_meta(source / "meta.csv")
    if case_list is not None:
        chosen, selection = subjects, "from a list"
    else:
        chosen, selection = _drawn(source, subjects, layout, cases, seed), f"{RULE}; seed {seed}"
    manifest = pd.DataFrame(
        {"case": sorted(chosen), "release": layout.name, "selection": selection}
    )
    if meta is not None:
        manifest = manifest.merge(meta, on="case", how="left", suffixes=("", "_meta"))
    amos = load_label_set("amos")
    ids = {"background": 0, **{organ: ids[0] for organ, ids in amos.organs.items()}}
    written = Written(out, "Give another folder")
    tables = {_LABEL_SET: json_bytes({"labels": ids}), MANIFEST: csv_bytes(manifest)}
    tables = _tables_to_write(written, tables, case_list)
    files = {name: (f"images/{name}_0000.nii.gz", f"labels/{name}.nii.gz") for name in chosen}
    ours = {_LABEL_SET, *chain(*files.values())}
    for path in (*out.glob("images/[!.]*"), *out.glob("labels/[!.]*")):
        if f"{path.parent.name}/{path.name}" not in ours:
            raise InputError(
                f"{path} is not part of this cohort. Give another folder, or move that file away."
            )

    written.remove_leftovers([*ours, MANIFEST])
    for_each(
        lambda name: _convert(source / name, layout, written, *files[name]), [*files], "Converting"
    )
    described = source_of(written, source, [source / "meta.csv"] * (meta is not None))
    for name, content in tables.items():
        written.write_bytes(name, content, described if name == MANIFEST else None)
    written.checksums.save()
    if edited := written.edited_volumes():
        print(f"Keeping {listing(edited)}, edited since the conversion.")
    return manifest


def _tables_to_write(
    written: Written, tables: dict[str, bytes], case_list: str | Path | None
) -> dict[str, bytes]:
    """Leave out the case list itself, and a table that was written just so and edited since."""
    due, changed = {}, []
    for name, content in tables.items():
        path, record = written.folder / name, written.record(name)
        if case_list and path.is_file() and path.samefile(user_path(case_list)):
            continue
        if record and record.sha256 == digest(content, 64) and written.owner(name) is Owner.EDITOR:
            continue
        due[name] = content
        if not (path.is_file() and path.read_bytes() == content):
            changed.append(name)
    written.require_ours(changed)
    return due


def _convert(subject: Path, layout: LabelSet, written: Written, image: str, labels: str) -> None:
    """Write a subject's two files, unless they were made from its present ones."""
    amos, ct = load_label_set("amos"), subject / "ct.nii.gz"
    members = [member for organ in amos.organs for member in layout.members(organ, amos)]
    masks = find_masks(subject, layout, members)
    open_volume(masks["liver"]).turn_to(open_volume(ct))
    if not written.made_from(image, origin := source_of(written, subject.parent, [ct])):
        open_volume(ct).verify()
        written.write(image, partial(shutil.copyfile, ct), origin)
    if not written.made_from(labels, origin := source_of(written, subject.parent, masks.values())):
        merged = read_mask_folder(subject, amos, layout)
        written.write(labels, nib.Nifti1Image(merged.labels, merged.affine).to_filename, origin)


def find_subjects(source: Path, cases: int, case_list: str | Path | None) -> list[str]:
    """Name the subjects in the list, or else all those that `cases` are to be drawn from."""
    folders = {
        path.parent
        for part in ("ct.nii.gz", "segmentations")
        for path in source.glob(f"[!.]*/{part}")
    }
    if not folders:
        raise InputError(
            f"{source} has no subject such as s0001/ct.nii.gz. Give the folder that holds "
            "TotalSegmentator's meta.csv and its subjects."
        )
    subjects = sorted(folder.name for folder in folders)
    if case_list is not None:
        return _listed(user_path(case_list), source, subjects)
    if not 1 <= cases <= len(subjects):
        raise InputError(
            f"{source} has {len(subjects)} subject(s), and {cases} cases were asked for. Ask for "
            f"1 to {len(subjects)}."
        )
    return subjects


def _layout(subject: Path) -> LabelSet:
    """Tell the release by a subject's masks. Any that only v2 has makes it v2."""
    v1, v2 = load_label_set("totalsegmentator-v1"), load_label_set("totalsegmentator-v2")
    return v2 if any(v2.find(mask) and not v1.find(mask) for mask in list_masks(subject)) else v1


def _drawn(
    source: Path, subjects: Sequence[str], layout: LabelSet, count: int, seed: int
) -> list[str]:
    def is_abdominal(name: str) -> bool:
        masks = map(open_volume, find_masks(source / name, layout, [*ABDOMINAL_ORGANS]).values())
        return all(any(mask.scaled(slab).any() for slab in mask.slabs()) for mask in masks)

    waiting = sorted(subjects, key=lambda name: digest(f"{seed}:{name}".encode()))
    chosen: list[str] = []
    while waiting and len(chosen) < count:
        size = max(count - len(chosen), 4 * usable_cores())
        batch, waiting = waiting[:size], waiting[size:]
        verdicts = for_each(is_abdominal, batch, f"Choosing cases ({len(chosen)} of {count})")
        chosen += [name for name, abdominal in zip(batch, verdicts, strict=True) if abdominal]
    if len(chosen) < count:
        raise InputError(
            f"{source} has {len(chosen)} abdominal cases ({RULE}), and {count} were asked for. "
            "Ask for fewer with --cases, or name them with --case-list."
        )
    return chosen[:count]


def _listed(path: Path, source: Path, subjects: Iterable[str]) -> list[str]:
    known = {name.casefold(): name for name in subjects}
    names = [word.strip('"') for word in re.findall(r"[^\s,;]+", read_text(path))]
    if any(column_key(name) in map(column_key, ["case", *_CASE_COLUMN["case"]]) for name in names):
        names = [*read_sheet(path, _CASE_COLUMN, ["case"]).names("case")]
    if unknown := [name for name in names if name.casefold() not in known]:
        raise InputError(
            f"{path} names cases that {source} lacks: {', '.join(unknown)}. Fix the list."
        )
    if not names:
        raise InputError(f"{path} is empty. Give one case a line, such as s0001.")
    return [*dict.fromkeys(known[name.casefold()] for name in names)]


def _read_meta(path: Path) -> pd.DataFrame | None:
    if not path.is_file():
        return None
    sheet = read_sheet(path, _CASE_COLUMN, ["case"])
    if (twice := sheet.names("case").duplicated()).any():
        raise sheet.fault(twice.idxmax(), "case", "which has a row already. Keep one.")
    return pd.DataFrame({column: sheet.text(column) for column in sheet.cells})
