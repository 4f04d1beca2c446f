"""`organbench combine`: the step that chooses a combination and makes its label maps."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from nnunet_organbench.datasets.images import list_images
from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.files import read_json
from nnunet_organbench.inference.manifest import MANIFEST, Manifest, origin_of, read_manifest
from nnunet_organbench.io.predictions import Predictions
from nnunet_organbench.io.readers.formats import list_volumes, volume_name
from nnunet_organbench.io.written import Written
from nnunet_organbench.planning.raw import read_raw_dataset
from nnunet_organbench.processes import for_each
from nnunet_organbench.study.combining.choosing import (
    choose_members,
    ensemble_manifest,
    filtered_manifest,
    validation_folder,
)
from nnunet_organbench.study.combining.filters import Groups, ids_of, save_filtered
from nnunet_organbench.study.combining.rows import FILTERED, Run, combinations
from nnunet_organbench.study.combining.steps import combination_step, map_folders, relative
from nnunet_organbench.study.study import Study, open_study
from nnunet_organbench.wording import listing


def combine(study_file: str | Path, name: str) -> None:
    """Make one of a study's ensembles or filtered rows. Maps that still hold are kept."""
    with open_study(study_file) as study:
        rows = {row.name: row for row in combinations(study)}
        if not rows:
            raise InputError(f"{study.file} has no ensembles and no postprocess. Add one of them.")
        if name not in rows:
            raise InputError(f"{study.file}: {unknown_choice('combination', name, rows)}")
        row, step = rows[name], combination_step(study, rows[name])
        if waiting := [source.name for source in step.sources if not source.is_done()]:
            raise InputError(f"{name} needs {listing(waiting)}. Run: organbench run {study.file}")
        if row.rule == FILTERED:
            for run in row.repeats:
                _filter(study, run)
        else:
            weights = choose_members(study, row)
            for run in row.repeats:
                _write_manifest(run, ensemble_manifest(study, row, run, weights))
                _predict_all(study, run)
        step.after()


def _write_manifest(run: Run, manifest: Manifest) -> None:
    content = manifest.as_json()
    for member in content["members"]:
        member["folder"] = relative(Path(member["folder"]), run)
    Written(run.folder, "Choose another output folder").write_json(MANIFEST, content)


def _predict_all(study: Study, run: Run) -> None:
    """Each fold's members predict only the cases that this fold held out."""
    raw, (splits, _) = read_raw_dataset(study.dataset), study.planned_division()
    ending = raw.description["file_ending"]
    for fold in study.folds:
        images = {case: raw.cases[case].images for case in splits[fold]["val"]}
        _predict(study, run, images, validation_folder(run, fold), [fold], checks=False)
    for cohort in study.cohorts:
        images, out = list_images(cohort.images, ending).cases, cohort.predictions(run.name)
        _predict(study, run, images, out, study.folds, checks=not cohort.skips_input_checks)


def _predict(
    study: Study,
    run: Run,
    images: Mapping[str, Sequence[Path]],
    out: Path,
    folds: Sequence[int],
    *,
    checks: bool,
) -> None:
    from nnunet_organbench.inference.startup import start_torch

    start_torch()

    from nnunet_organbench.inference.predict import predict

    if out.is_dir():
        written, description = Written(out), read_json(study.preprocessed / "dataset.json")
        origin = origin_of(read_manifest(run.folder), written.checksums, folds)
        Predictions(written, description["file_ending"], origin, images).discard_stale()
    device = study.settings.execution.device
    predict(
        images,
        out,
        run.folder,
        folds=folds,
        device=device,
        input_checks=checks,
        continue_prediction=True,
    )


def _filter(study: Study, run: Run) -> None:
    manifest = filtered_manifest(study, run)
    _write_manifest(run, manifest)
    groups = ids_of(manifest.keep_largest, read_json(study.preprocessed / "dataset.json"))
    folders = map_folders(study, run.sources[0]), map_folders(study, run)
    for source, target in zip(*folders, strict=True):
        _filter_folder(source, groups, Written(target, "Choose another output folder"))


def _filter_folder(source: Path, groups: Groups, written: Written) -> None:
    maps = {path.name: path for path in list_volumes(source).values()}

    def write(name: str) -> None:
        origin = {"map": written.checksums(maps[name]), "keep_largest": groups}
        if not written.made_from(name, origin):
            written.write(name, partial(save_filtered, maps[name], groups), origin)

    recorded = (*written.records(), *written.deleted())
    written.remove(name for name in recorded if volume_name(Path(name)) and name not in maps)
    written.remove_leftovers(maps)
    for_each(write, [*maps], "Filtering")
    written.checksums.save()
