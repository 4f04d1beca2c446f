"""`organbench export`: a study's model or ensemble as one zip, ready to hand over."""

import io
import pickle
import shlex
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.files import json_bytes, read_json, user_path
from nnunet_organbench.inference.manifest import FINAL, MANIFEST, Manifest, Member
from nnunet_organbench.io.written import Written
from nnunet_organbench.planning.overrides import PLANS_KEY
from nnunet_organbench.study.combining.card import CARD, model_card
from nnunet_organbench.study.combining.choosing import manifest_of
from nnunet_organbench.study.combining.filters import ids_of
from nnunet_organbench.study.combining.rows import FILTERED, Combination, Run, all_rows
from nnunet_organbench.study.combining.steps import combination_step
from nnunet_organbench.study.models import Model, Repeat
from nnunet_organbench.study.schedule import finished
from nnunet_organbench.study.study import Study, open_study

# All that a predictor reads, or `-pretrained_weights`. The rest is for resuming a training.
_KEPT = ("network_weights", "trainer_name", "inference_allowed_mirroring_axes")


def export(study_file: str | Path, model: str, out: str | Path) -> Path:
    """Write a model or an ensemble of a study as a zip that `organbench predict -m` takes.

    The zip holds the weights of the study's folds, the training orientation, the organs' expected
    volumes and `card.html`. It holds no image, label map or case name.

    Args:
        model: A name in `models` or `[baselines]`, or an ensemble's. Add `+filtered` for its
            filtered form, and `-seed1` for a seed other than the first.
        out: The zip.

    Returns:
        The zip.
    """
    file = user_path(out).absolute()
    if file.suffix.lower() != ".zip":
        raise InputError(f"{file} is to be a zip. Give a file name that ends in .zip.")
    written = Written(file.parent, "Give another file with -o")
    written.require_ours([file.name])
    with open_study(study_file) as study:
        row, run = _find(study, model)
        manifest = manifest_of(study, run)
        card = model_card(study, row, run, manifest, file.name)
        written.write(file.name, lambda path: _write_zip(path, study, manifest, card))
    return file


def _find(study: Study, name: str) -> tuple[Model | Combination, Repeat | Run]:
    rows = all_rows(study)
    known = {row.name: (row, row.repeats[0]) for row in rows}
    known |= {run.name: (row, run) for row in rows for run in row.repeats}
    labelled = {row.label: known[row.name] for row in rows}  # as the report names them
    if not (found := known.get(name) or labelled.get(name)):
        raise InputError(f"{study.file}: {unknown_choice('model', name, known)}")
    row, run = found
    base = row.sources[0] if isinstance(row, Combination) and row.rule == FILTERED else row
    if isinstance(base, Model) and base.needs_stock_predictor:
        raise InputError(
            f"{base.name} is a 2-D model or a cascade, which organbench predict does not cover. "
            "Export it with nnUNetv2_export_model_to_zip."
        )
    if isinstance(row, Model):
        is_done = run in finished(study, row)
    else:
        is_done = combination_step(study, row).is_done()
    if not is_done:
        command = shlex.join(["organbench", "run", str(study.file)])
        raise InputError(f"{run.name} has not finished. Run: {command}")
    for member in manifest_of(study, run).members:
        for fold in member.fold_names():
            if not (weights := member.path / f"fold_{fold}" / member.checkpoint).is_file():
                raise InputError(f"{weights} is missing. Restore it, if it was archived.")
    return found


def _write_zip(path: Path, study: Study, manifest: Manifest, card: str) -> None:
    """Lay the files out as in `nnUNet_results`. Weights hardly compress, so nothing is."""
    root, places = PurePosixPath(study.dataset), _places(manifest.members)
    alone = len(places) == 1
    home = root / places[0] if alone else root
    members = [
        member.model_copy(update={"folder": "." if alone else place, "checkpoint": FINAL})
        for member, place in zip(manifest.members, places, strict=True)
    ]
    files = {
        CARD: card.encode(),
        MANIFEST: json_bytes(manifest.model_copy(update={"members": members}).as_json()),
    }
    if manifest.keep_largest:
        files["postprocessing.pkl"] = _stock_filters(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(str(home / name), content)
        for member, place in zip(manifest.members, places, strict=True):
            for name, content in _model_files(member):
                archive.writestr(str(root / place / name), content)


def _places(members: Sequence[Member]) -> list[str]:
    """Name the folders as nnU-Net does, which finds a model by that. Baselines get renamed."""
    from nnunet_organbench.inference.model import read_checkpoint

    names = []
    for member in members:
        saved = read_checkpoint(member.path / f"fold_{member.fold_names()[0]}" / member.checkpoint)
        plans = read_json(member.path / "plans.json")["plans_name"]
        names.append(f"{saved['trainer_name']}__{plans}__{saved['init_args']['configuration']}")
    return names if len({*names}) == len(names) else [f"{i}/{n}" for i, n in enumerate(names)]


def _model_files(member: Member) -> Iterator[tuple[str, bytes]]:
    import torch  # only now, so that a mistyped name is answered at once

    from nnunet_organbench.inference.model import read_checkpoint

    plans, description = (read_json(member.path / name) for name in ("plans.json", "dataset.json"))
    yield "plans.json", json_bytes(_without_cases(plans))
    yield "dataset.json", json_bytes(_without_cases(description))
    for fold in member.fold_names():
        saved = read_checkpoint(member.path / f"fold_{fold}" / member.checkpoint)
        arguments = {key: saved["init_args"].get(key) for key in ("configuration", "fold")}
        buffer = io.BytesIO()
        torch.save({key: saved.get(key) for key in _KEPT} | {"init_args": arguments}, buffer)
        yield f"fold_{fold}/{FINAL}", buffer.getvalue()


def _without_cases(content: dict[str, Any]) -> dict[str, Any]:
    """Drop the lists of cases from plans or a `dataset.json`, since a name may be a patient's."""
    lists = ("dataset", "training", "validation", "test", "held_out")
    kept = {key: value for key, value in content.items() if key not in lists}
    return kept | {PLANS_KEY: _without_cases(kept[PLANS_KEY])} if PLANS_KEY in kept else kept


def _stock_filters(manifest: Manifest) -> bytes:
    """Return the file that `nnUNetv2_apply_postprocessing` takes. We never load it."""
    from nnunetv2.postprocessing.remove_connected_components import (
        remove_all_but_largest_component_from_segmentation as keep_largest,
    )

    groups = ids_of(manifest.keep_largest, read_json(manifest.members[0].path / "dataset.json"))
    options = [{"labels_or_regions": ids} for ids in groups]
    return pickle.dumps(([keep_largest] * len(groups), options))
