"""What a column's header says: the metric, its unit, and the organ or model that it is about."""

import re
from dataclasses import dataclass
from functools import lru_cache

from nnunet_organbench.analysis.saved.part import SIZES
from nnunet_organbench.io.sheets import column_key
from nnunet_organbench.metrics.catalog import METRICS, Metric

_SCORE = "(similarity)?(score|coef|coeff|coefficient|index|metric)?"
_HD = "(hd|hausdorff(distance)?|hdrfdst)"
_95 = "p?95(th)?(percentile|percent|pct)?"
# As `column_key` leaves them. Short ones such as jacrd are pymia's.
_SPELLINGS = {
    "dice": f"(v|vol|volume|volumetric)?(dice|dsc){_SCORE}",
    "iou": f"(iou|jaccard|jacrd|intersectionoverunion){_SCORE}",
    "precision": "precision|prcison|ppv|positivepredictivevalue",
    "recall": "recall|sensitivity|snsvty|tpr",
    "hd95_mm": f"{_HD}{_95}(distance)?|{_95}{_HD}",
    "hd_mm": f"{_HD}(100|max)?|(100|max){_HD}",
    "assd_mm": "assd|(average|avg|mean)symmetricsurfacedistance",
    "nsd": f"(nsd|sdsc|sdice|(normali[sz]ed)?surf(ace)?(dice|dsc)){_SCORE}"
    "|normali[sz]edsurfacedistance",
}
_METRIC = re.compile("|".join(f"(?P<{column}>{words})" for column, words in _SPELLINGS.items()))
_LONGEST_SPELLING = 6
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_a-zA-Z]+")
_PERCENT = re.compile(r"(?i)%|(?<![a-z])(in )?(percent(age)?|pct)(?![a-z])|\b0 ?[-–] ?100\b")
_UNIT = re.compile(
    r"(?i)(?<![a-z])(?:in[ _])?(mm|cm|vox(?:els?)?|px|pixels?|0 ?[-–] ?1)(?![a-z\d])"
)
_TOLERANCE = re.compile(r"(?i)(?:@|\bat|τ ?=|tau ?=)? ?(\d+(?:[.,]\d+)?) ?mm|@ ?(\d+(?:\.\d+)?)")
_MM_IN = {"mm": 1.0, "cm": 10.0}
_SUMMARY = re.compile(
    r"means?|averages?|avg|medians?|totals?|sum|overall|all|macro|summary"
    r"|sd|std|stdev|stddev|deviation|variance|sem|iqr|ci|quantile|quartile|percentile"
)
_BESIDE_SUMMARY = re.compile(
    r"\d+|th|of|the|over|per|n|and|dev|standard|weighted|foreground|fg|low|high|lower|upper"
    r"|(case|patient|subject|organ|label|structure|fold|score|value|model)s?|class(es)?"
)
# These sum up only beside a mean or the like: a patient may be called Max.
LESSER_SUMMARY = re.compile(r"(?i)min(imum)?|max(imum)?|count|n|q[123]|\d+ ?%")
_NO_ORGAN = re.compile(
    r"(?i)loss|error|rank|diff(erence)?|delta|index|unnamed: \d+|column \d+|age|epoch|slices"
    r"|(.*[\W_]|run)?(time|seconds|volume|spacing)([\W_].*)?"
)


@dataclass(frozen=True)
class Meaning:
    """What a column holds.

    Attributes:
        measure: Our column for it, or nothing if the header names none.
        subject: The rest of the header, which may be an organ or a model.
        scale: What turns its numbers into our unit, or None for distances in voxels.
        percent: Whether its numbers run from 0 to 100.
        added: The record of the measure, if it is not one of the core metrics.
    """

    measure: str = ""
    subject: str = ""
    scale: float | None = 1.0
    percent: bool = False
    added: Metric | None = None

    @property
    def is_share(self) -> bool:
        """Whether the measure runs from 0 to 1."""
        return self.added.is_share if self.added else is_share(self.measure)

    @property
    def is_metric(self) -> bool:
        """Whether the measure is a score, and no mere fact such as a volume."""
        return bool(self.added) or is_share(self.measure) or is_distance(self.measure)


_FACTS = {
    **{
        column_key(name): Meaning(name)
        for name in ("reference_ml", "predicted_ml", "tolerance_mm", "diagonal_mm")
    },
    "finestspacingmm": Meaning("finest_spacing_mm"),
    "refvol": Meaning("reference_ml", scale=1e-3),  # pymia's, in mm³
    "predvol": Meaning("predicted_ml", scale=1e-3),
}
_PANOPTICA = re.compile(r"(?:groups-)?(.+)-global_bin_(.+)")
_PANOPTICA_SIZES = dict(zip(("volume_ref", "volume_pred"), SIZES, strict=True))


@lru_cache(2**12)
def meaning(header: str) -> Meaning:
    """Read a header such as "DSC (%)", "95% HD", "Dice_liver" or "NSD@2mm"."""
    if fact := _FACTS.get(column_key(header)):
        return fact
    measure, start, stop = _find_metric(header[:200])
    rest = f"{header[:start]} {header[stop:]}"
    if measure == "hd_mm" and re.search(r"^\d|\d ?(%|th)", header[stop:] + rest):
        return Meaning(subject=header)  # HD90 is another percentile
    if measure == "nsd" and (at := _TOLERANCE.search(rest)):
        measure = f"nsd_{float((at[1] or at[2]).replace(',', '.')):g}mm"
        rest = rest.replace(at[0], " ", 1)
    unit = _UNIT.search(rest)
    subject = _PERCENT.sub(" ", _UNIT.sub(" ", rest))
    subject = re.sub(r"[()\[\]↑↓]" if measure else r"[(\[]\s*[)\]]|[↑↓]", " ", subject)
    scale = _MM_IN.get(unit[1].lower()) if unit and unit[1].isalpha() else 1.0
    percent = bool(_PERCENT.search(rest)) and not is_distance(measure)
    return Meaning(measure, " ".join(subject.strip(" _-./:,").split()), scale, percent)


def panoptica_meanings(headers: list[str]) -> dict[str, Meaning]:
    """Read panoptica's scores of whole masks. Its other columns are about single instances."""
    return {
        header: Meaning(measure, match[1])
        for header in headers
        if (match := _PANOPTICA.fullmatch(header))
        and (measure := _PANOPTICA_SIZES.get(match[2]) or _whole_metric(match[2]))
    }


def is_distance(measure: str) -> bool:
    """Whether a measure is one of our distances."""
    return measure in METRICS and METRICS[measure].is_distance


def is_share(measure: str) -> bool:
    """Whether a measure runs from 0 to 1."""
    return measure.startswith("nsd") or (measure in METRICS and METRICS[measure].is_share)


def is_summary(name: str) -> bool:
    """Whether a case or an organ is called "Mean", "Std. dev.", "all organs" or the like."""
    if len(name) > 60 or not _SUMMARY.search(name.lower()):
        return False
    words = [word.lower() for word in _WORD.findall(meaning(name).subject)]
    rest = [word for word in words if not _SUMMARY.fullmatch(word)]
    # ALL_017 is a case of leukaemia, and "Mean (n=17)" is not.
    numbered = re.fullmatch(r"[^\W\d]+[ _-]?\d+", name)
    return len(rest) < len(words) and all(map(_BESIDE_SUMMARY.fullmatch, rest)) and not numbered


def is_derived(subject: str) -> bool:
    """Whether a column is computed from others, or is a fact about the case such as its age."""
    words = [word.lower() for word in _WORD.findall(subject)]
    whole = _NO_ORGAN.fullmatch(subject) or LESSER_SUMMARY.fullmatch(subject)
    return bool(whole or is_summary(subject) or {"sd", "std", "stdev"}.intersection(words))


def _whole_metric(text: str) -> str:
    match = _METRIC.fullmatch(column_key(text))
    return str(match.lastgroup) if match else ""


def _find_metric(text: str) -> tuple[str, int, int]:
    """Return the metric that the longest run of words spells, and where that run lies."""
    words = list(_WORD.finditer(text))
    runs = [
        (first.start(), last.end())
        for place, first in enumerate(words)
        for last in words[place : place + _LONGEST_SPELLING]
    ]
    found = [(metric, *run) for run in runs if (metric := _whole_metric(text[slice(*run)]))]
    return max(found, key=lambda each: each[2] - each[1], default=("", 0, 0))
