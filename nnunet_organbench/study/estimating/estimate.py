"""`organbench estimate`: the memory, hours and disk that a study has yet to take."""

import math
import queue
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nnunet_organbench.datasets.images import list_images
from nnunet_organbench.files import user_path
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.planning.folds import fold_count
from nnunet_organbench.processes import for_each, usable_cores
from nnunet_organbench.study.agenda import all_steps
from nnunet_organbench.study.combining.rows import FILTERED, all_rows, combinations
from nnunet_organbench.study.estimating.costs import Costs, elapsed_seconds, fold_name
from nnunet_organbench.study.estimating.pace import Pace, Task
from nnunet_organbench.study.estimating.rehearsal import rehearse
from nnunet_organbench.study.launcher import step_environment
from nnunet_organbench.study.local import device_slots
from nnunet_organbench.study.models import Kind, Model
from nnunet_organbench.study.schedule import conversion_steps
from nnunet_organbench.study.steps import Step, Training
from nnunet_organbench.study.study import Study, open_study
from nnunet_organbench.wording import count

DATA, REPORT = "Preparing the data", "Scoring and the report"
_GIB = 2**30


@dataclass(frozen=True)
class Estimate:
    """What a study has yet to take. NaN stands for what is not known.

    Attributes:
        table: A row for each model and ensemble, for the data and for the report. The columns are
            `part`, `runs` (trainings), `memory_gib`, `least_memory_gib`, `run_hours` (the longest
            step), `hours` and `disk_gb`.
        hours: Of all steps, one after another.
        elapsed_hours: From the start to the report, with `at_once` steps at a time. On Slurm that
            is None, and every job is taken to start as soon as it can.
        device: What the times hold for, if any are known.
    """

    table: pd.DataFrame
    hours: float
    elapsed_hours: float
    at_once: int | None
    disk_gb: float
    device: str | None
    notes: tuple[str, ...]


def estimate_study(study_file: str | Path, *, times: str | Path | None = None) -> Estimate:
    """Estimate a study's unfinished steps, from a few steps of each model at its full size.

    Nothing is written to the study's folders. Without the study's device, memory and disk are
    counted, and no step is run.

    Args:
        times: A file from `organbench check -o`, to take the times from in place of measuring.
    """
    import torch

    from nnunet_organbench.engine.cache import device_name
    from nnunet_organbench.study.estimating.counting import Times, counted
    from nnunet_organbench.study.estimating.sample import sampled

    with open_study(study_file) as study:
        execution = study.settings.execution
        given = Times.read(user_path(times), execution.device) if times else None
        has_device = (
            execution.device == "cpu" or torch.cuda.device_count() >= execution.gpus_per_run
        )
        slots = device_slots(execution) if has_device else [{}] * (execution.runs_at_once or 1)
        every = all_steps(study)
        steps = [step for step in every if not step.is_done()]
        cohorts = _cohort_grids(study)
        with sampled(study) as sample:
            cases = _groups(study, [*sample.grids.values()], cohorts)
            tasks = {m.name: _task(study, m, steps, cases) for m in _needed(study, steps)}
            if has_device and not given:
                paces = _measured(tasks, slots)
            else:
                models = {model.name: model for model in study.models}
                paces = {
                    name: Pace(fault="a baseline can be timed only on its device")
                    if models[name].kind is Kind.BASELINE
                    else counted(task, _timed_as(study, models[name]), given)
                    for name, task in tasks.items()
                }
        costs = Costs(study, sample, cases, paces)
        table, seconds = _table(study, steps, costs)
        at_once = None if study.settings.slurm else len(slots)
        elapsed = elapsed_seconds(steps, seconds, at_once or len(steps)) + costs.of_report().seconds
        device = given.device if given else None
        if has_device and not given:
            device = device_name(torch.device(execution.device))
        disk_gb = table["disk_gb"].sum(skipna=False)
        notes = _notes(study, steps, len(every) - len(steps), paces, device, disk_gb)
        hours = table["hours"].sum(skipna=False)
        return Estimate(table, hours, elapsed / 3600, at_once, disk_gb, device, (*notes,))


def _cohort_grids(study: Study) -> dict[str, list[Grid]]:
    """Read the headers of the external sets that are there."""
    from nnunet_organbench.planning.json_files import read_description
    from nnunet_organbench.study.estimating.sample import grids_of

    file = study.description_file
    ending = read_description(file)["file_ending"] if file else ".nii.gz"
    return {
        cohort.name: grids_of(
            files[0] for files in list_images(cohort.images, ending).cases.values()
        )
        for cohort in study.cohorts
        if cohort.external and all(step.is_done() for step in conversion_steps(study, cohort))
    }


def _groups(study: Study, grids: list[Grid], known: dict[str, list[Grid]]) -> dict[str, list[Grid]]:
    """Training cases stand in for those that have yet to be drawn or converted."""

    def spread(cases: int) -> list[Grid]:
        ordered = sorted(grids, key=lambda grid: grid.size * math.prod(grid.spacing_mm))
        return [ordered[int((n + 0.5) * len(ordered) / cases)] for n in range(cases)]

    held_out = round(len(grids) * (study.overrides.holdout or 0))
    folds = fold_count(study.raw, study.preprocessed, study.overrides.folds)
    groups = {
        fold_name(f): spread(len(range(f, len(grids) - held_out, folds))) for f in study.folds
    }
    for cohort in study.cohorts:
        cases = cohort.external.cases if cohort.external else held_out
        groups[cohort.name] = known.get(cohort.name) or spread(cases)
    return groups


def _needed(study: Study, steps: Sequence[Step]) -> list[Model]:
    """List the models that have a step left, of their own or in an ensemble."""
    names = {step.model for step in steps}
    for row in combinations(study):
        if row.name in names and row.rule != FILTERED:
            names |= {source.name for source in row.sources}
    return [model for model in study.models if model.name in names]


def _task(
    study: Study, model: Model, steps: Sequence[Step], cases: Mapping[str, list[Grid]]
) -> Task:
    trains = any(isinstance(step, Training) and step.model == model.name for step in steps)
    settings = study.settings
    device = settings.execution.device
    return Task(study.dataset, model.repeats[0], trains, settings.checkpoint, device, cases)


def _measured(tasks: Mapping[str, Task], slots: Sequence[dict[str, str]]) -> dict[str, Pace]:
    """Time as many models at once as the study will run, each with its share of the cores."""
    free: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for slot in slots:
        free.put(slot)

    def measure(task: Task) -> Pace:
        slot = free.get()
        try:
            return rehearse(task, step_environment(max(1, usable_cores() // len(slots)), slot))
        finally:
            free.put(slot)

    paces = for_each(measure, [*tasks.values()], "Timing the models", workers=len(slots))
    return dict(zip(tasks, paces, strict=True))


def _timed_as(study: Study, model: Model) -> str:
    """A variant has its base's times, unless it changes the network."""
    variant = study.overrides.variants.get(model.variant or "")
    if model.architecture is None or (variant and variant.options):
        return model.label
    return model.architecture.label


def _table(
    study: Study, steps: Sequence[Step], costs: Costs
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return the table, and each step's seconds."""
    labels = {row.name: row.label for row in all_rows(study)}
    each, rows = {step.name: costs.of(step) for step in steps}, []
    for name, label in ({None: DATA} | labels | {REPORT: REPORT}).items():
        own = [step for step in steps if step.model == name]
        priced = [costs.of_report()] if name == REPORT else [each[step.name] for step in own]
        if priced:
            pace, seconds = costs.paces.get(name or "", Pace()), [cost.seconds for cost in priced]
            runs = sum(isinstance(step, Training) for step in own)
            memory = pace.memory / _GIB, pace.least_memory / _GIB
            hours = pd.Series(seconds).max(skipna=False) / 3600, sum(seconds) / 3600
            rows.append([label, runs, *memory, *hours, sum(cost.size for cost in priced) / 1e9])
    columns = ["part", "runs", "memory_gib", "least_memory_gib", "run_hours", "hours", "disk_gb"]
    return pd.DataFrame(rows, columns=columns), {name: cost.seconds for name, cost in each.items()}


def _notes(
    study: Study,
    steps: Sequence[Step],
    finished: int,
    paces: Mapping[str, Pace],
    device: str | None,
    disk_gb: float,
) -> Iterator[str]:
    if finished:
        yield f"This leaves out the {count(finished, 'step')} already finished."
    if device is None:
        yield (
            "There is no GPU here, so nothing was timed. Once the data set is planned, run this "
            f"on a GPU: organbench check -d {study.dataset} -p {study.plans} -o check.json. Then "
            "add --times check.json here."
        )
    for name, pace in paces.items():
        if pace.fault:
            yield f"{name} has no time, because {pace.fault.rstrip('.')}."
    left = {step.model for step in steps}
    if any(r.is_chosen and r.rule != FILTERED and r.name in left for r in combinations(study)):
        yield "An ensemble that is still to be chosen is counted with its slowest possible members."
    if (gpus := study.settings.execution.gpus_per_run) > 1:
        yield f"Memory and hours are for one GPU. A run on {gpus} shares its batch out."
    existing = next(folder for folder in study.preprocessed.parents if folder.exists())
    if (free_gb := shutil.disk_usage(existing).free / 1e9) < disk_gb:
        yield f"The disk of {existing} has only {free_gb:,.1f} GB free."
