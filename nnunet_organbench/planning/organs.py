"""The organs that a network learns, in the order of its outputs, and their weights in the loss."""

from collections.abc import Mapping
from typing import Any

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.io.labels import Vocabulary


def learnt_organs(description: Mapping[str, Any]) -> dict[str, list[int]]:
    """Return the ids of each organ in a `dataset.json`. Regions keep their order, as in nnU-Net."""
    labels = description["labels"].items()
    named = {name: [*map(int, ids if isinstance(ids, list) else [ids])] for name, ids in labels}
    organs = {name: ids for name, ids in named.items() if name != "ignore" and any(ids)}
    if any(len(ids) > 1 for ids in organs.values()):
        return organs
    return dict(sorted(organs.items(), key=lambda organ: organ[1]))


def organ_weights(
    given: Mapping[str, float], description: Mapping[str, Any], source: str
) -> dict[str, float]:
    """Return every organ's weight. One that is not `given`, in any spelling, has 1."""
    organs = learnt_organs(description)
    vocabulary, found = Vocabulary(source, organs), {}
    for name, weight in given.items():
        if (organ := vocabulary.find(name)) is None:
            raise InputError(f"{source}: loss_weights: {unknown_choice('organ', name, organs)}")
        if organ in found:
            raise InputError(f"{source}: loss_weights names {organ} twice. Keep one.")
        found[organ] = weight
    return dict.fromkeys(organs, 1.0) | found
