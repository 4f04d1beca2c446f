"""What `organbench plan` prints about the plans that it has made."""

from collections.abc import Iterator
from typing import Any

from nnunet_organbench.io.nnunet import SPLITS
from nnunet_organbench.io.plain_headers import unit_dropped_mm
from nnunet_organbench.io.readers.formats import open_volume
from nnunet_organbench.planning.architectures import find_model, unfit_architectures
from nnunet_organbench.planning.dependents import another_name
from nnunet_organbench.planning.folds import Division, split_cases
from nnunet_organbench.planning.groups import SAME_SCAN
from nnunet_organbench.planning.json_files import resolved
from nnunet_organbench.planning.orientation import orientations
from nnunet_organbench.planning.overrides import CONFIGURATIONS, PLANS_KEY, stored_overrides
from nnunet_organbench.planning.raw import RawDataset
from nnunet_organbench.wording import count, listing
from nnunet_organbench.workspace import nnunet_folder


def describe(plans: dict[str, Any], raw: RawDataset, division: Division) -> None:
    """Print the folds, the configurations, and all that was decided about the data."""
    overrides, cases = stored_overrides(plans), len(split_cases(division.splits))
    held_out = f", and {len(division.held_out)} held out" * bool(division.held_out)
    print(f"{raw.name}, {overrides.name}: {cases} cases in {len(division.splits)} folds{held_out}")
    for name in CONFIGURATIONS:
        configuration = resolved(plans, name)
        spacing = " × ".join(f"{mm:.3g}" for mm in configuration["spacing"])
        patch = " × ".join(map(str, configuration["patch_size"]))
        print(f"  {name}: spacing {spacing} mm, patch {patch}")
    for name in overrides.variants:
        print(f"  {name}: a variant, for -tr {find_model(name, overrides).trainer}")
    if overrides.seeds:
        print(f"  seeds: add {' or '.join(f'_seed{n}' for n in overrides.seeds)} to any of these")
    for note in (*_on_cases(raw, division), *_on_stock(plans, raw), *_on_headers(plans, raw)):
        print(f"  note: {note}")
    for reason in unfit_architectures(plans):
        print(f"  note: {reason}")


def _on_cases(raw: RawDataset, division: Division) -> Iterator[str]:
    if unused := sorted(raw.cases.keys() - split_cases(division.splits) - {*division.held_out}):
        yield f"the existing {SPLITS} is kept, and leaves out {', '.join(unused)}"
    for tie in division.ties:
        if tie.reason == SAME_SCAN:
            yield f"{listing(sorted(tie.cases))} {SAME_SCAN}, and stay together"
    if groups := sum(tie.reason != SAME_SCAN for tie in division.ties):
        yield f"{count(groups, 'group')} of several cases, each of which stays together"


def _on_stock(plans: dict[str, Any], raw: RawDataset) -> Iterator[str]:
    name, extended = plans["plans_name"], plans[PLANS_KEY].get("extends")
    if extended == name:
        yield f"{name} was made by stock nnU-Net. Its settings and its data stay as they are"
    elif extended:
        yield f"the reader and the normalisation are those of {extended}. Train with -p {name}"
    if not (orientation := plans[PLANS_KEY].get("orientation")):
        return
    yield (
        f"{plans['image_reader_writer']} ignores orientation, so organbench predict will turn "
        f"images to {orientation}. nnUNetv2_predict does not"
    )
    if len(found := orientations(raw)) > 1:
        kinds = listing(f"{codes or 'unknown'} ({cases})" for codes, cases in found.items())
        renaming = another_name(nnunet_folder("preprocessed") / raw.name)
        yield f"the training images are stored as {kinds}. To turn them all alike, {renaming}"


def _on_headers(plans: dict[str, Any], raw: RawDataset) -> Iterator[str]:
    images = [open_volume(case.images[0]) for case in raw.cases.values()]
    for note in dict.fromkeys(note for image in images for note in image.notes):
        files = (image.path.name for image in images if note in image.notes)
        yield f"in {listing(files, 3)}, {note}"
    if any(unit_dropped_mm(image, plans["image_reader_writer"]) != 1 for image in images):
        yield "images are converted to mm. nnUNetv2_predict cannot; use organbench predict"
