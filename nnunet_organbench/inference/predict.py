"""`organbench predict`: scans to a folder of label maps, with a table of their quality."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.files import PathLike, user_path
from nnunet_organbench.inference.cases import write_cases
from nnunet_organbench.inference.choosing import engine_for
from nnunet_organbench.inference.delivery import deliver, require_deliverable
from nnunet_organbench.inference.devices import find_device
from nnunet_organbench.inference.ensemble import organ_weights
from nnunet_organbench.inference.estimate import Estimate, forward_passes
from nnunet_organbench.inference.images import Reading
from nnunet_organbench.inference.manifest import Manifest, organs_of, origin_of
from nnunet_organbench.inference.model import TrainedModel, channel_names, load_model
from nnunet_organbench.inference.orientation import (
    checked_orientation,
    oriented,
    turned_otherwise,
)
from nnunet_organbench.inference.outputs import SETTINGS_KEY, open_folder
from nnunet_organbench.inference.quality import write_table
from nnunet_organbench.inference.run import Run
from nnunet_organbench.inference.scans import Scans, find_scans, given_scans
from nnunet_organbench.inference.training_data import training_volumes
from nnunet_organbench.inference.zips import opened
from nnunet_organbench.io.predictions import QUALITY, Predictions
from nnunet_organbench.io.privacy import Key
from nnunet_organbench.io.readers.formats import Volume, volume_name
from nnunet_organbench.io.written import Written
from nnunet_organbench.progress import progress as showing_progress
from nnunet_organbench.wording import count, listing
from nnunet_organbench.workspace import require_supported_nnunet

Paths = PathLike | Sequence[PathLike]


def predict(
    images: Paths | Mapping[str, Paths],
    out: PathLike,
    model: Paths,
    *,
    folds: Sequence[int | str] | int | str | None = None,
    checkpoint: str | None = None,
    configuration: str | None = None,
    device: str | torch.device | None = None,
    step_size: float = 0.5,
    mirroring: bool = True,
    orientation: str | None = None,
    input_checks: bool = True,
    keep_largest: Sequence[str | Sequence[str]] | str | None = None,
    quality: bool = True,
    format: str | None = None,
    save_probabilities: bool = False,
    continue_prediction: bool = False,
    num_parts: int = 1,
    part_id: int = 0,
    preprocessing_workers: int = 3,
    export_workers: int = 3,
    sum_on_device: bool = True,
    progress: bool = True,
) -> list[Path]:
    """Predict scans with a model or an ensemble, and write `quality.csv` beside the label maps.

    Args:
        images: Files or folders, or each case's files by its name.
        model: A folder or a zip. Several form an ensemble.
        folds: By default all numbered folds that were trained, or else the fold `all`.
        checkpoint: By default `checkpoint_final.pth`, or the one that was exported.
        configuration: Which model to take from a zip that holds several.
        device: By default the GPU, or the CPU if there is none.
        orientation: How the training images were stored, such as `LAS`, for a model whose reader
            ignores that. `stored` turns no scan.
        input_checks: False also predicts scans in other units, or that have lost their spacing.
        keep_largest: Keep only the largest component of each of these organs, or groups of them.
        format: Also write `rtstruct` or `seg` for each DICOM series.
        continue_prediction: Keep the label maps in `out` that this model made from these images.
        num_parts, part_id: Take every `num_parts`th case, starting with number `part_id`.
        sum_on_device: False adds up logits in RAM even if they would fit on the GPU.

    Returns:
        The label map of each case in this part.

    Raises:
        InputError: For bad cases, once all the others are written.
    """
    require_supported_nnunet()
    if not 0 < step_size <= 1:
        raise InputError(f"-step_size is {step_size}. Give a number above 0 and at most 1.")
    if not 0 <= part_id < num_parts:
        raise InputError(f"-part_id is {part_id}. Count from 0, and stay below -num_parts.")
    if min(preprocessing_workers, export_workers) < 0:
        raise InputError("-npp and -nps count threads. Give 0 or more.")
    out, orientation = user_path(out).absolute(), checked_orientation(orientation)
    if volume_name(out) and not out.is_dir():
        raise InputError(f"{out} is named like a file. Give a folder for the label maps with -o.")
    device, sources = find_device(device), _paths(model)
    with Key(out) as key, opened(sources, configuration) as manifest:

        def say(line: str) -> None:
            print(key.hide(line), flush=True)

        manifest = manifest.using([folds] if isinstance(folds, int | str) else folds, checkpoint)
        if keep_largest is not None:
            steps = [[*_each(step)] for step in _each(keep_largest)]
            manifest = manifest.model_copy(update={"keep_largest": steps})
        models = [load_model(member) for member in manifest.members]
        models = [each if mirroring else replace(each, mirror_axes=()) for each in models]
        weights, filters = organ_weights(manifest, models), _filters(manifest, models[0])
        scans, source = _scans(images, out, len(channel_names(models[0].dataset_json)), key)
        organs = organs_of(models[0].dataset_json)
        if format:
            require_deliverable(format, scans.cases, organs)
        headers = _headers(scans)
        models = [
            oriented(each, member.path, orientation, headers, say)
            for each, member in zip(models, manifest.members, strict=True)
        ]

        written = Written(out, "Give another folder with -o")
        origin = origin_of(manifest, written.checksums, step_size=step_size, mirroring=mirroring)
        name = " + ".join("/".join(path.resolve().parts[-2:]) for path in sources)
        identities = {case: scan.identity for case, scan in scans.cases.items()}
        predictions = Predictions(written, models[0].ending, origin, identities, model=name)
        arguments = {
            "list_of_lists_or_source_folder": source,
            "output_folder_or_list_of_truncated_output_files": str(out),
            "save_probabilities": save_probabilities,
            "overwrite": not continue_prediction,
            "num_parts": num_parts,
            "part_id": part_id,
            SETTINGS_KEY: {"model": name, **origin},
        }
        part = list(scans.cases)[part_id::num_parts]
        redo = partial(turned_otherwise, predictions, models, headers, orientation)
        todo = open_folder(predictions, models[0], part, key.hide(arguments), redo)
        if (out / QUALITY).exists():
            write_table(predictions)  # without the maps that have just gone
        say(
            f"Predicting {len(todo)} of {count(len(scans.cases), 'case')} on {device} with "
            + _described(manifest, models)
        )

        if key:
            key.save()
            say(key.note)

        engines = [engine_for(each, device, len(todo), step_size) for each in models]
        predictions.notes["engine"] = [*dict.fromkeys(chain(*(e.as_json() for e in engines)))]
        grids = [headers[case].grid for case in todo if case in headers]
        timed = models if device.type == "cpu" else ()
        known = quality and (manifest.volumes_ml or training_volumes(manifest.members[0].path))
        with showing_progress("Predicting", len(todo) * progress) as advance:
            run = Run(
                reading=Reading(models, scans.cases, predictions, input_checks, say),
                engines=engines,
                estimates=[Estimate(m.name, forward_passes(m, grids, step_size)) for m in timed],
                weights=weights,
                filters=filters,
                volumes=known or {} if quality else None,
                device=device,
                step=step_size,
                sum_on_device=sum_on_device,
                probabilities=save_probabilities,
                advance=advance,
            )
            faults = scans.faults + _run(run, todo, preprocessing_workers, export_workers)
        own = {case: scans.cases[case] for case in part}
        faults += deliver(format, predictions, own, organs, manifest.name)
        written.checksums.save()
        if rows := write_table(predictions):
            say(_flagged(rows, out))
        if faults:
            advice = "Not every case was predicted. Fix these and add --continue_prediction:"
            raise InputError("\n".join([advice, *faults]))
    return [out / f"{case}{predictions.ending}" for case in part]


def _run(run: Run, todo: Sequence[str], readers: int, writers: int) -> list[str]:
    """Predict these cases, and return what was wrong with any."""
    faults = []

    def pass_over(fault: str) -> None:
        faults.append(fault)
        run.reading.say(f"Skipped: {fault}")
        run.advance(1)

    with closing(run.reading.cases(todo, pass_over, workers=readers)) as cases:
        with ThreadPoolExecutor(1) as pool:  # a GPU starts up while the first case is read
            window = pool.submit(lambda: bool(run.window(0)))
            begun = chain(iter([*islice(cases, 1)]), cases)
        try:
            window.result()
            write_cases(begun, run.predict, run.device, max(1, writers))
        except InputError as error:
            faults.append(str(error))
    return faults


def _each(given: Any) -> Sequence[Any]:
    return [given] if isinstance(given, str | os.PathLike) else given


def _paths(given: Paths) -> list[Path]:
    if not (paths := [user_path(path).absolute() for path in _each(given)]):
        raise InputError("A list of images or models is empty. Give at least one path.")
    return paths


def _scans(
    images: Paths | Mapping[str, Paths], out: Path, channels: int, key: Key
) -> tuple[Scans, str]:
    """List the cases, and word where they came from."""
    if isinstance(images, Mapping):
        scans = given_scans({name: _paths(files) for name, files in images.items()}, channels)
        source = count(len(images), "listed case")
    else:
        scans, source = find_scans(_paths(images), channels, key), listing(_paths(images))
    files = [file for scan in scans.cases.values() for file in scan.files]
    if out.resolve() in {
        *(f.resolve().parent for f in files),
        *(f.parent.resolve() for f in files),
    }:
        raise InputError(f"{out} holds the images themselves. Give another folder with -o.")
    return scans, source


def _headers(scans: Scans) -> dict[str, Volume]:
    """Read each case's first header. A bad one is reported when its turn comes."""
    headers = {}
    for case, scan in scans.cases.items():
        with suppress(InputError):
            headers[case] = scan.volumes()[0]
    return headers


def _filters(manifest: Manifest, model: TrainedModel) -> list[list[int]]:
    organs = organs_of(model.dataset_json)
    for name in sorted({*chain(*manifest.keep_largest)} - {*organs}):
        raise InputError(f"--keep_largest: {unknown_choice('organ', name, organs)}")
    return [sorted({*chain(*(organs[name] for name in step))}) for step in manifest.keep_largest]


def _described(manifest: Manifest, models: Sequence[TrainedModel]) -> str:
    each = [
        f"{m.name}, fold{'s' * (len(m.weights) > 1)} {', '.join(m.weights)} ({member.checkpoint})"
        for m, member in zip(models, manifest.members, strict=True)
    ]
    text = "\n  ".join([f"an ensemble of {len(each)} models:"] * (len(each) > 1) + each)
    steps = ["+".join(step) for step in manifest.keep_largest]
    return text + f"\nKeeping the largest component of {listing(steps)}." * bool(steps)


def _flagged(rows: Sequence[dict[str, Any]], out: Path) -> str:
    flagged = [row["case"] for row in rows if row["flag"]]
    found = f"{count(len(flagged), 'organ')} to look at, in {listing(dict.fromkeys(flagged), 5)}"
    line = f"{out / QUALITY} flags {found if flagged else 'no organ'}."
    is_measured = any(row["voters"] for row in rows)
    return (
        line
        if is_measured
        else f"{line} Agreement needs several folds or mirroring, so it is empty."
    )
