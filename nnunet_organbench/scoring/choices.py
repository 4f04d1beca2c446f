"""The values of the scoring options, default first. Apart, so that `--help` imports nothing."""

from collections.abc import Mapping
from typing import Any

CHOICES = {
    "convention": ("deepmind", "monai", "medpy"),
    "missed": ("diagonal", "exclude"),
    "spurious": ("zero", "exclude"),
}
LESION_MATCHINGS = ("panoptica", "brats", "brats-men", "brats-met")
APL_TOLERANCE_MM = 1.0


def stated_rules(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return, by option, the rules of a run that must be the same for scores to be comparable."""
    names = (*CHOICES, "lesion_matching", "apl_tolerance")
    rules = {name: str(settings[name]) for name in names if name in settings}
    if "missed" in settings:  # we scored it, so we know what was cropped
        rules["crop"] = " ".join(sorted(settings.get("crop", ()))) or "none"
    return rules
