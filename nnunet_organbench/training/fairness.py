"""The ways in which the models of a comparison were not trained alike, in words. No torch."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.nnunet import origin_of
from nnunet_organbench.training.runs import REPLACED, START, Run, read_run
from nnunet_organbench.wording import listing

# These are recorded as digests, which would mean nothing to a reader.
_OPAQUE = ("training data", "folds", "normalisation", "resampling")
_OWN_CODE = "what their trainers replace with code of their own"
# The methods that make up the recipe, and what each is to a reader.
RECIPE_METHODS = {
    "_build_loss": "the loss",
    "configure_optimizers": "the optimiser",
    "configure_rotation_dummyDA_mirroring_and_inital_patch_size": "the rotation and mirroring",
    "do_split": "the folds",
    "get_dataloaders": "the sampling of patches",
    "get_training_transforms": "the augmentation",
    "train_step": "the training step",
}
_Runs = Mapping[str, Mapping[Path, Run]]


@dataclass(frozen=True)
class Fairness:
    """Sentences for a report.

    Attributes:
        findings: One for each difference that nobody declared.
        departures: By model, how it is known to depart from the shared recipe.
    """

    findings: tuple[str, ...]
    departures: dict[str, str]

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self.departures.values())


def compare_runs(models: Mapping[str, Sequence[Path]], declared: Collection[str] = ()) -> Fairness:
    """Compare the fold folders of these models.

    Args:
        declared: Models that are not meant to follow the recipe. Their differences are departures,
            as are those that a variant declares.
    """
    runs = {
        label: {fold: run for fold in folds if (run := read_run(fold))}
        for label, folds in models.items()
    }
    standard = {label: own for label, own in runs.items() if label not in declared} or runs
    findings = [*_differences(standard)]
    if unknown := [label for label in models if len(runs[label]) < len(models[label])]:
        findings.append(
            f"Nothing records how some folds of {listing(unknown)} were trained, so the comparison "
            "may not be fair."
        )
    recipe = _commonest(run for own in standard.values() for run in own.values())
    departures = {}
    for label, own in runs.items():
        if label not in standard:  # Its own folds must still agree.
            findings += _differences({label: own})
        shared = {} if label in standard else recipe
        ways = dict.fromkeys(way for run in own.values() for way in _departures(run, shared))
        starts = _starts(own.values())
        sentences = [f"{label} departs from the shared recipe: {'; '.join(ways)}."] * bool(ways)
        if sentences := sentences + [f"{label} {starts}"] * bool(starts):
            departures[label] = " ".join(sentences)
    return Fairness(tuple(findings), departures)


def compare_folders(models: Mapping[str, Path], folds: Sequence[int] | None = None) -> Fairness:
    """Compare those of these folders that belong to a trained model, and pass over the rest."""
    found = {}
    for label, path in models.items():
        with suppress(InputError, OSError):
            if own := [fold for fold in _fold_folders(Path(path), folds) if read_run(fold)]:
                found[label] = own
    return compare_runs(found)


def _fold_folders(path: Path, folds: Sequence[int] | None) -> list[Path]:
    if not path.is_dir():
        return []
    if own := sorted(path.glob("fold_[0-9]*")):
        return [path / f"fold_{fold}" for fold in folds] if folds else own
    place = origin_of(path)
    if place and place.pooled:
        return [validation.parent for validation in place.validations]
    return [path.resolve().parent if place else path / "fold_all", path]


def _settings(run: Run) -> dict[str, Any]:
    """Return what is compared. What a variant declares counts as the recipe's own value."""
    grid = {f"{key} of {run.configuration}": value for key, value in run.grid.items()}
    return run.conditions | run.declared | grid


def _commonest(runs: Iterable[Run]) -> dict[str, Any]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for run in runs:
        for key, value in _settings(run).items():
            counts[key][json.dumps(value)] += 1
    return {key: json.loads(each.most_common(1)[0][0]) for key, each in counts.items()}


def _differences(runs: _Runs) -> Iterator[str]:
    groups: dict[str, dict[str, dict[str, list[Path]]]] = defaultdict(dict)
    for label, own in runs.items():
        for fold, run in own.items():
            for key, value in _settings(run).items():
                groups[key].setdefault(_shown(key, value), {}).setdefault(label, []).append(fold)
    for key, by_value in groups.items():
        if len(by_value) == 1:
            continue
        parts: list[str] = []
        for value, by_model in by_value.items():
            names = [_named(label, folds, runs[label]) for label, folds in by_model.items()]
            if key in _OPAQUE:
                value = "another version" if parts else "one version"
            parts.append(f"{value} for {listing(names, len(names))}")
        subject = _OWN_CODE if key == REPLACED else key
        yield f"Not a fair comparison: the runs differ in {subject}: {'; '.join(parts)}."


def _named(label: str, folds: Sequence[Path], own: Mapping[Path, Run]) -> str:
    """Name a model, with the folds that are meant unless that is all of them."""
    seeds = {fold: "" if own[fold].seed is None else f" of seed {own[fold].seed}" for fold in folds}
    names = [fold.name.replace("_", " ") + seed for fold, seed in seeds.items()]
    return label if len(folds) == len(own) else f"{label} ({', '.join(names)})"


def _departures(run: Run, recipe: Mapping[str, Any]) -> Iterator[str]:
    own = run.conditions | {k: v for k, v in _settings(run).items() if k not in run.declared}
    for key, shared in {**recipe, **run.declared}.items():
        if key == START or key not in own or _shown(key, own[key]) == _shown(key, shared):
            continue
        if key == REPLACED:
            yield f"its own code for {_shown(key, own[key])}"
        elif key in _OPAQUE:
            yield f"other {key}"
        else:
            yield f"{key} {_shown(key, own[key])} in place of {_shown(key, shared)}"
    yield from (f"{key} = {json.dumps(value)}" for key, value in run.options.items())
    if recipe and not run.is_ours:
        if f"spacing of {run.configuration}" not in recipe:
            grid = (f"{key} {_shown(key, value)}" for key, value in run.grid.items())
            yield f"the configuration {run.configuration} ({', '.join(grid)})"
        is_plain = run.trainer.partition("_")[0] == "nnUNetTrainer"
        if is_plain and run.conditions.get("deep supervision"):
            yield "no loss on the coarsest output, as in stock nnU-Net"
        if not is_plain:
            yield f"any changes in {run.trainer} that its files do not show"


def _starts(runs: Iterable[Run]) -> str:
    sources = [source for run in runs for source in run.pretrained]
    if not sources:
        return ""
    names = dict.fromkeys(source["dataset"] or Path(source["file"]).name for source in sources)
    doubt = " We could not check that they have not seen the cases that are scored here."
    is_checked = all(source["checked"] for source in sources)
    return f"started from weights that were trained on {listing(names)}.{doubt * (not is_checked)}"


def _shown(key: str, value: Any) -> str:
    if key == REPLACED:
        return listing(RECIPE_METHODS.get(name, name) for name in value) or "nothing"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(key, each)}" for name, each in sorted(value.items()))
    if isinstance(value, list):
        joint = " × " if key.startswith(("spacing", "patch size")) else ", "
        return joint.join(_shown(key, each) for each in value) or "none"
    if isinstance(value, float):
        return f"{value:g}"
    if key == "loss weights":
        return (value or "equal").replace("_", " ")
    return "none" if value is None else str(value)
