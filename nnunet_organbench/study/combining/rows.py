"""The rows that `ensembles` and `postprocess` add to a study."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.study.combining.settings import BEST_PER_ORGAN, TOP3
from nnunet_organbench.study.models import Model, Repeat
from nnunet_organbench.study.study import Study

LISTED, FILTERED = "listed", "filtered"
_LABELS = {TOP3: "Top-3 ensemble", BEST_PER_ORGAN: "Best per organ"}
_FEWEST = {TOP3: 3, BEST_PER_ORGAN: 2}


@dataclass(frozen=True)
class Run:
    """One seed of a combination. Its folder is laid out as a model's, with a manifest for weights.

    Attributes:
        sources: That seed of each of the combination's sources.
    """

    name: str
    seed: int | None
    folder: Path
    sources: tuple["Repeat | Run", ...]

    def fold_folder(self, fold: int) -> Path:
        return self.folder / f"fold_{fold}"


@dataclass(frozen=True)
class Combination:
    """An ensemble, or a model or an ensemble with component filtering.

    Attributes:
        rule: `LISTED`, `TOP3`, `BEST_PER_ORGAN` or `FILTERED`.
        sources: The models to choose from, or the one row that is filtered.
    """

    name: str
    label: str
    rule: str
    sources: tuple["Model | Combination", ...]
    repeats: tuple[Run, ...]

    @property
    def is_chosen(self) -> bool:
        """Whether cross-validation decides anything about it. The top 3 of three are all."""
        return self.rule != LISTED and (self.rule, len(self.sources)) != (TOP3, 3)


def combinations(study: Study) -> list[Combination]:
    """List the ensembles, and then the filtered form of every model and ensemble."""
    rows = [_ensemble(study, entry) for entry in study.settings.ensembles]
    plain: list[Model | Combination] = [*study.models, *rows]
    if study.settings.postprocess:
        rows += [
            _row(study, f"{row.name}+{FILTERED}", f"{row.label}, {FILTERED}", FILTERED, (row,))
            for row in plain
        ]
    every: list[Model | Combination] = [*study.models, *rows]
    for values in ([row.name for row in every], [row.label for row in every]):
        if twice := [value for value, times in Counter(values).items() if times > 1]:
            raise InputError(f"{study.file}: ensembles: {twice[0]} comes twice. Remove one.")
    return rows


def all_rows(study: Study) -> list[Model | Combination]:
    """List the models, and then the combinations."""
    return [*study.models, *combinations(study)]


def _ensemble(study: Study, entry: str | tuple[str, ...]) -> Combination:
    usable = tuple(model for model in study.models if not model.needs_stock_predictor)
    if isinstance(entry, str):
        if len(usable) < _FEWEST[entry]:
            raise InputError(
                f'{study.file}: ensembles: "{entry}" needs at least {_FEWEST[entry]} models, and '
                f"the study has {len(usable)}. Add models, or take it out."
            )
        return _row(study, entry, _LABELS[entry], entry, usable)
    by_name = {model.name: model for model in study.models}
    for name, times in Counter(entry).items():
        if name not in by_name:
            raise InputError(f"{study.file}: ensembles: {unknown_choice('model', name, by_name)}")
        if by_name[name] not in usable:
            raise InputError(
                f"{study.file}: ensembles: {name} is a 2-D model or a cascade, and cannot be a "
                "member. Take it out of the list."
            )
        if times > 1:
            raise InputError(f"{study.file}: ensembles: one list has {name} twice. Remove one.")
    members = tuple(by_name[name] for name in entry)
    return _row(study, "+".join(entry), " + ".join(m.label for m in members), LISTED, members)


def _row(
    study: Study, name: str, label: str, rule: str, sources: tuple[Model | Combination, ...]
) -> Combination:
    """Pair the sources' seeds. A baseline has one run, which serves for every seed."""
    seeds = max(([run.seed for run in source.repeats] for source in sources), key=len)
    runs = []
    for place, seed in enumerate(seeds):
        own = name if seed is None else f"{name}-seed{seed}"
        paired = tuple(source.repeats[place % len(source.repeats)] for source in sources)
        runs.append(Run(own, seed, study.output / "ensembles" / own, paired))
    return Combination(name, label, rule, sources, tuple(runs))
