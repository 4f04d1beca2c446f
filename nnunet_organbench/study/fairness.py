"""Finds the ways in which the runs of a comparison were not treated alike."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from nnunet_organbench.study.study import Model
from nnunet_organbench.training.record import read_record

# These are recorded as digests, which would mean nothing to a reader.
_OPAQUE = ("training data", "folds", "normalisation", "resampling")


def unfair_differences(models: Sequence[Model], folds: Sequence[int]) -> list[str]:
    """Return one sentence for each setting that differs between the runs."""
    settings: dict[str, dict[str, list[tuple[str, int]]]] = defaultdict(lambda: defaultdict(list))
    for model in models:
        for fold in folds:
            record = read_record(model.fold_folder(fold))
            used: Mapping[str, Any] = {"recorded settings": "none"}
            if record:
                grid = {
                    f"{key} of {model.configuration}": value for key, value in record.grid.items()
                }
                used = {"recorded settings": "complete", **record.conditions, **grid}
            for key, value in used.items():
                shown = (
                    ", ".join(map(str, value)) or "none" if isinstance(value, list) else str(value)
                )
                settings[key][shown].append((model.label, fold))
    return [
        _sentence(key, groups, len(folds)) for key, groups in settings.items() if len(groups) > 1
    ]


def _sentence(key: str, groups: Mapping[str, list[tuple[str, int]]], folds: int) -> str:
    parts = []
    for number, (value, runs) in enumerate(groups.items(), start=1):
        by_model = defaultdict(list)
        for label, fold in runs:
            by_model[label].append(str(fold))
        names = [
            label if len(own) == folds else f"{label} (fold {', '.join(own)})"
            for label, own in by_model.items()
        ]
        parts.append(f"{f'version {number}' if key in _OPAQUE else value} for {', '.join(names)}")
    return f"Not a fair comparison: the runs differ in {key}: {'; '.join(parts)}."
