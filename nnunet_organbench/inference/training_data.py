"""What a model's folder shows of its training cases. It loads no torch.

Each fold's validation maps lie on the grids of the training images, whichever trainer wrote them.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.inference.manifest import ORIENTATIONS, Volumes, organs_of
from nnunet_organbench.io.readers.formats import Volume, open_volume, volume_name
from nnunet_organbench.planning.orientation import ignores_orientation, orientation_of
from nnunet_organbench.planning.overrides import PLANS_KEY

_MOST_HEADERS = 500


def training_orientation(model: Path) -> str | None:
    """Return how most training images were stored, if the model's reader ignores orientation."""
    plans = read_json(model / "plans.json")
    if not ignores_orientation(plans):
        return None
    if (recorded := plans.get(PLANS_KEY, {}).get("orientation")) in ORIENTATIONS:
        return recorded
    found = Counter(filter(None, map(orientation_of, _validation_maps(model))))
    return found.most_common(1)[0][0] if found else None


def training_volumes(model: Path) -> dict[str, Volumes]:
    """Return the organs' volumes in the reference maps, as the folds' validations counted them."""
    voxel_ml = {v.path: math.prod(v.grid.spacing_mm) / 1000 for v in _validation_maps(model)}
    found: dict[tuple[int, ...], list[float]] = {}
    for summary in sorted(model.glob("fold_*/validation/summary.json")):
        with suppress(InputError, KeyError, TypeError, AttributeError):
            for case in read_json(summary)["metric_per_case"]:
                name = re.split(r"[/\\]", case["prediction_file"])[-1]
                if size := voxel_ml.get(summary.parent / name):
                    for label, counts in case["metrics"].items():
                        ids = tuple(map(int, re.findall(r"\d+", label)))
                        found.setdefault(ids, []).append(counts["n_ref"] * size)
    organs = organs_of(read_json(model / "dataset.json"))
    return {
        name: Volumes(least=min(filter(None, ml)), most=max(ml), always=all(ml))
        for name, ids in organs.items()
        if any(ml := found.get(ids, []))
    }


def _validation_maps(model: Path) -> Iterator[Volume]:
    files = sorted(filter(volume_name, model.glob("fold_*/validation/*")))
    for file in files[:: 1 + len(files) // _MOST_HEADERS]:
        with suppress(InputError):
            yield open_volume(file)
