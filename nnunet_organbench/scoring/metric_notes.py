"""What a reader must know about the optional measures of a run."""

from collections.abc import Iterator, Mapping
from statistics import median

from nnunet_organbench.metrics.lesions import MATCHINGS
from nnunet_organbench.scoring.measurements import CaseMeasurements
from nnunet_organbench.scoring.rules import Rules
from nnunet_organbench.wording import listing

SMALL_VOXELS = 1000

Measured = Mapping[tuple[str, str], CaseMeasurements]


def metric_notes(rules: Rules, measured: Measured) -> Iterator[str]:
    """Yield the rules that the measures followed."""
    if rules.crop:
        yield (
            f"For {listing(rules.crop)}, only the axial slices on which the reference has the "
            "organ were scored. dice_uncropped is the Dice on all slices."
        )
    if rules.lesions:
        yield (
            f"The lesions of {listing(rules.lesions)} are connected parts, in which a shared "
            f"corner connects two voxels. {MATCHINGS[rules.lesion_matching].text}"
        )
    if not rules.radiotherapy:
        return
    kinds = {True: "the stored polygons", False: "outlines half way between voxel centres"}
    used = {kind for each in _outline_kinds(measured).values() for kind in each.values()}
    outlines = ", or else on ".join(text for kind, text in kinds.items() if kind in used)
    yield (
        f"APL has a tolerance of {rules.apl_tolerance_mm:g} mm"
        f"{outlines and f', and was measured on {outlines}'}."
    )
    sizes: dict[str, list[int]] = {}
    for case in measured.values():
        for organ, each in case.organs.items():
            sizes.setdefault(organ, []).extend([each.reference] if each.reference else [])
    if small := sorted(
        o for o, voxels in sizes.items() if voxels and median(voxels) < SMALL_VOXELS
    ):
        yield (
            f"These organs have fewer than {SMALL_VOXELS:,} voxels in most cases, so the grid "
            f"alone can change their Dice and volumes: {listing(small)}."
        )


def metric_findings(rules: Rules, measured: Measured) -> Iterator[str]:
    """Yield a warning if the models' APL is not on the same outlines of the reference."""
    kinds = _outline_kinds(measured).values() if rules.radiotherapy else ()
    uneven = [each for each in kinds if len({*each.values()}) > 1]
    if models := sorted({model for each in uneven for model, kind in each.items() if not kind}):
        yield (
            f"For some organs, the APL of {listing(models)} is on the voxels' outlines and that "
            "of other models is on the stored polygons. Voxels make a curved outline about 5% "
            "longer, so compare apl_relative, or give every model in the same format."
        )


def _outline_kinds(measured: Measured) -> dict[tuple[str, str], dict[str, bool]]:
    """For each case and organ, say which of the models that found it used polygons."""
    kinds: dict[tuple[str, str], dict[str, bool]] = {}
    for (model, case), measurements in measured.items():
        for organ, each in measurements.organs.items():
            if each.reference and each.predicted:
                kinds.setdefault((case, organ), {})[model] = each.by_polygons
    return kinds
