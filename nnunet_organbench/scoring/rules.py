"""The choices that decide a score: which metrics, on which organs, and what an empty one gets."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypedDict, Unpack

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.io.labels import organ_key
from nnunet_organbench.metrics import catalog
from nnunet_organbench.metrics.catalog import COMPUTED, DIAGONAL, METRICS, NSD_SWEEP_MM, Metric
from nnunet_organbench.scoring.choices import APL_TOLERANCE_MM, CHOICES, LESION_MATCHINGS
from nnunet_organbench.scoring.measurements import CaseMeasurements, Measurement, status_of
from nnunet_organbench.scoring.own_metrics import distinct, store_metrics, to_test
from nnunet_organbench.scoring.tolerances import (
    DEFAULT_MM,
    ToleranceChoice,
    Tolerances,
    load_tolerances,
    millimetres,
)

_CORE = catalog.group(catalog.CORE)
_COLUMNS = (
    *("organ", "status", *(metric.column for metric in _CORE), "reference_ml", "predicted_ml"),
    *("tolerance_mm", "diagonal_mm", "finest_spacing_mm", *NSD_SWEEP_MM),
)
Organs = str | int | Iterable[str | int]
MetricChoice = str | Metric | Iterable[str | Metric]


class RuleOptions(TypedDict, total=False):
    """The keywords that say how to score. `analysis.evaluate.evaluate` describes them."""

    convention: str
    tolerance: ToleranceChoice
    missed: str
    spurious: str
    metrics: MetricChoice
    apl_tolerance: float | str
    crop: Organs
    lesions: Organs
    lesion_matching: str


@dataclass(frozen=True)
class Rules:
    """How to score.

    Attributes:
        added: The user's own metrics, and those of ours that the user asked to test.
        radiotherapy: Whether that group of metrics is scored.
        crop, lesions: The organs that are cropped, and those whose lesions are counted.
    """

    convention: str
    tolerances: Tolerances
    missed: str
    spurious: str
    added: tuple[Metric, ...]
    radiotherapy: bool
    apl_tolerance_mm: float
    crop: tuple[str, ...]
    lesions: tuple[str, ...]
    lesion_matching: str

    @cached_property
    def metrics(self) -> list[Metric]:
        """The metrics that any organ gets."""
        wanted = {
            catalog.CORE: True,
            catalog.CROP: self.crop,
            catalog.LESIONS: self.lesions,
            catalog.RADIOTHERAPY: self.radiotherapy,
        }
        own = [metric for metric in self.added if metric.group == catalog.OWN]
        return [*(metric for metric in METRICS.values() if wanted[metric.group]), *own]

    @property
    def columns(self) -> list[str]:
        """The columns of `cases.csv` from `organ` on."""
        return [*dict.fromkeys([*_COLUMNS, *(metric.column for metric in self.metrics)])]

    @property
    def settings(self) -> dict[str, Any]:
        """What the provenance records. An option that is not used is left out."""
        return {
            **{option: getattr(self, option) for option in CHOICES},
            "tolerance": self.tolerances.name,
            **store_metrics(self.added),
            **({"apl_tolerance": self.apl_tolerance_mm} if self.radiotherapy else {}),
            **({"crop": list(self.crop)} if self.crop else {}),
            **({"lesions": list(self.lesions)} if self.lesions else {}),
            **({"lesion_matching": self.lesion_matching} if self.lesions else {}),
        }

    def metrics_of(self, organ: str) -> list[Metric]:
        """Return the metrics that one organ gets, with NSD at the fixed tolerances."""
        only = {catalog.CROP: self.crop, catalog.LESIONS: self.lesions}
        own = (m for m in self.metrics if m.group not in only or organ in only[m.group])
        return [*own, *catalog.NSD_SWEEP]

    def for_organs(self, organs: Collection[str] | None, unscored: Collection[str] = ()) -> "Rules":
        """Spell the chosen organs as these are spelled. None means organs named by id.

        A choice that is among the `unscored` structures is no slip, and is passed over.
        """
        return replace(
            self,
            crop=_find_organs(self.crop, organs, unscored, "--crop"),
            lesions=_find_organs(self.lesions, organs, unscored, "--lesions"),
        )

    def row(self, organ: str, case: CaseMeasurements) -> dict[str, Any]:
        """Return an organ's `columns`, of which the undefined ones are NaN or left out."""
        measured = case.organs.get(organ) or Measurement()
        status = status_of(measured.reference, measured.predicted)
        voxel_ml = math.prod(case.spacing_mm) / 1000
        diagonal_mm = math.hypot(*map(math.prod, zip(case.shape, case.spacing_mm, strict=True)))
        row = {
            "organ": organ,
            "status": status,
            "reference_ml": measured.reference * voxel_ml,
            "predicted_ml": measured.predicted * voxel_ml,
            "tolerance_mm": self.tolerances.of(organ),
            "diagonal_mm": diagonal_mm,
            "finest_spacing_mm": min(case.spacing_mm),
        }
        if not self.counts(measured):
            return row
        for metric in self.metrics_of(organ) if status != "found" else ():
            if (rule := metric.rule(status)) == DIAGONAL:
                row[metric.column] = diagonal_mm if self.missed == "diagonal" else math.nan
            elif rule not in (None, COMPUTED):
                row[metric.column] = float(rule)
        return row | dict(measured.values)

    def counts(self, measured: Measurement) -> bool:
        """Whether an organ gets scores. With `exclude`, an empty reference may be unlabelled."""
        return bool(measured.reference) or self.spurious == "zero"


def read_rules(**options: Unpack[RuleOptions]) -> Rules:
    """Check a user's options, and fill in the defaults."""
    if unknown := options.keys() - RuleOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    chosen = {}
    for option, choices in {**CHOICES, "lesion_matching": LESION_MATCHINGS}.items():
        chosen[option] = given.get(option, choices[0])
        if chosen[option] not in choices:
            raise InputError(unknown_choice(f"{option} setting", str(chosen[option]), choices))
    crop, lesions, asked = (listed(given.get(key)) for key in ("crop", "lesions", "metrics"))
    single = [each for each in asked if str(each).casefold() != catalog.RADIOTHERAPY]
    added = distinct(map(_find_metric, single))
    groups = {metric.group: f"--metrics {metric.column}" for metric in added}
    radiotherapy = single != asked or catalog.RADIOTHERAPY in groups
    for used, need, is_met in (
        (groups.get(catalog.LESIONS), "--lesions ORGAN", lesions),
        (groups.get(catalog.CROP), "--crop ORGAN", crop),
        ("lesion_matching" in given and "--lesion-matching", "--lesions ORGAN", lesions),
        ("apl_tolerance" in given and "--apl-tolerance", "--metrics radiotherapy", radiotherapy),
    ):
        if used and not is_met:
            raise InputError(f"{used} applies only together with {need}. Add that.")
    apl_tolerance = given.get("apl_tolerance", APL_TOLERANCE_MM)
    return Rules(
        tolerances=load_tolerances(given.get("tolerance", DEFAULT_MM)),
        added=added,
        radiotherapy=radiotherapy,
        apl_tolerance_mm=millimetres(apl_tolerance, "the APL tolerance in mm"),
        crop=tuple(map(str, crop)),
        lesions=tuple(map(str, lesions)),
        **chosen,
    )


def listed(choice: Any) -> list[Any]:
    """Return none, one or several of something as a list."""
    if isinstance(choice, Iterable) and not isinstance(choice, str):
        return list(choice)
    return [] if choice is None else [choice]


def _find_metric(given: object) -> Metric:
    metric = catalog.named(given, METRICS.values()) if isinstance(given, str) else given
    if metric is None:
        raise InputError(unknown_choice("metric", str(given), [catalog.RADIOTHERAPY, *METRICS]))
    if not (isinstance(metric, Metric) and metric.compute):
        raise InputError(
            f"{given!r:.60} is no metric that can be computed. Make one with "
            "custom_metric(name, function, better='higher')."
        )
    return to_test(metric)


def _find_organs(
    names: Collection[str], organs: Collection[str] | None, unscored: Collection[str], option: str
) -> tuple[str, ...]:
    found: list[str] = []
    for name in names:
        if organs is None and not name.isdecimal():
            raise InputError(
                f"{option} {name}: the labels have no names. Give the label's id, or the label "
                "set with --labels."
            )
        if organs is None or name in organs:
            found.append(name)
        elif alike := [organ for organ in organs if organ_key(organ) == organ_key(name)]:
            found += alike
        elif organ_key(name) not in map(organ_key, unscored):
            raise InputError(f"{option}: {unknown_choice('organ', name, organs)}")
    return tuple(dict.fromkeys(found))
