"""How far a model's folds agree, from the forward passes that the prediction makes anyway.

Each fold's own prediction is added up beside the ensemble's. With one fold, each mirroring's is.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from nnunet_organbench.inference import devices
from nnunet_organbench.inference.model import TrainedModel
from nnunet_organbench.inference.window import gaussian_for

# The logits that all voters hold together. Past this, only every second or third voxel is counted.
MOST_VALUES = 2**27


class Votes:
    """Watches a window go over one preprocessed image, and compares the voters' label maps.

    Attributes:
        voters: Such as "5 folds". Empty if there is only one, and so nothing to compare.
    """

    def __init__(
        self, model: TrainedModel, shape: Sequence[int], device: torch.device | None
    ) -> None:
        """Add up on `device` if it has the room, and otherwise in RAM."""
        self._labels, self._shape = model.labels, tuple(shape)
        self._patch = tuple(model.configuration.patch_size)
        self._by_fold = len(model.weights) > 1
        count = len(model.weights) if self._by_fold else 2 ** len(model.mirror_axes)
        self.voters = f"{count} {'folds' if self._by_fold else 'mirrorings'}" * (count > 1)
        row, classes = (self._patch[0], *shape[1:]), model.labels.num_segmentation_heads
        self._strides = strides = np.ones(3, int)
        while count * classes * math.prod(-(-np.array(row) // strides)) > MOST_VALUES:
            strides[np.argmin(strides * model.configuration.spacing)] += 1
        self._row = (*(-(-np.array(row) // strides)).tolist(), classes)
        fits = device and devices.has_room(device, 4 * count * math.prod(self._row))
        self._gaussian = gaussian_for(self._patch).to(device if fits else "cpu")
        self._ballots: dict[object, _Ballot] = {}

    @torch.inference_mode()
    def __call__(
        self, fold: int, corner: Sequence[int], axes: tuple[int, ...], logits: Tensor
    ) -> None:
        """Take one forward pass. See `window.Watch`."""
        if not self.voters:
            return
        counted, inside = zip(*map(self._overlap, range(3), corner), strict=True)
        voter = fold if self._by_fold else axes
        ballot = self._ballots.get(voter)
        if ballot is None or counted[0].start < ballot.first:  # nnU-Net may begin a fold again
            ballot = self._ballots[voter] = _Ballot(self._gaussian.new_zeros(self._row))
        self._close(ballot, counted[0].start)
        if (view := (*corner, axes)) in ballot.seen:  # a batch is repeated if memory runs out
            return
        ballot.seen.add(view)
        if any(part.start >= part.stop for part in counted):
            return
        taken = [
            slice(edge - part.stop, edge - part.start, part.step) if axis in axes else part
            for axis, (part, edge) in enumerate(zip(inside, self._patch, strict=True), 1)
        ]
        logits = logits[:, *taken].movedim(0, -1).to(self._gaussian.device)
        ballot.sums[: counted[0].stop - ballot.first, counted[1], counted[2]].addcmul_(
            logits.flip([axis - 1 for axis in axes]) if axes else logits,
            self._gaussian[*inside, None],
        )

    @torch.inference_mode()
    def agreement(self, organs: dict[str, tuple[int, ...]]) -> dict[str, float]:
        """Return the mean Dice over all pairs of voters, for each organ that any of them found.

        Two voters that both lack an organ agree on it.
        """
        if not self.voters:
            return {}
        maps = []
        while self._ballots:
            ballot = self._ballots.popitem()[1]
            self._close(ballot, -(-self._shape[0] // self._strides[0]))
            maps.append(torch.cat(ballot.labels).cpu().numpy().ravel())
        ids = 1 + max(*self._labels.all_labels, *self._labels.regions_class_order or [0])
        same = np.logical_and.reduce([each == maps[0] for each in maps[1:]])
        shared = np.diag(np.bincount(maps[0][same], minlength=ids))
        disputed = [each[~same].astype(np.intp) for each in maps]
        member = np.array([np.isin(np.arange(ids), own) for own in organs.values()], float)
        both, sizes = [], []
        for one, other in combinations(disputed, 2):
            table = shared + np.bincount(one * ids + other, minlength=ids**2).reshape(ids, ids)
            both.append((member @ table * member).sum(1))
            sizes.append(member @ (table.sum(0) + table.sum(1)))
        dice = np.where(sizes, 2 * np.array(both) / np.maximum(sizes, 1), 1).mean(0)
        found = zip(organs, dice.tolist(), np.any(sizes, axis=0), strict=True)
        return {name: value for name, value, is_found in found if is_found}

    def _overlap(self, axis: int, start: int) -> tuple[slice, slice]:
        """Return which of the counted positions lie in a patch, and where they are in it."""
        stride, stop = int(self._strides[axis]), min(start + self._patch[axis], self._shape[axis])
        first, end = -(-max(start, 0) // stride), -(-stop // stride)
        inside = slice(first * stride - start, (end - 1) * stride - start + 1, stride)
        return slice(first, end), inside

    def _close(self, ballot: "_Ballot", end: int) -> None:
        """Turn the slices before `end` into labels. No later patch reaches them."""
        if not (slices := end - ballot.first):
            return
        final = ballot.sums[:slices]
        if self._labels.has_regions:  # near corners the sums are too small for a sigmoid
            labels = self._labels.convert_logits_to_segmentation(final.sign().movedim(-1, 0))
        else:
            labels = final.max(-1).indices
        ballot.labels.append(labels.short())
        final.zero_()
        ballot.sums, ballot.first, ballot.seen = ballot.sums.roll(-slices, 0), end, set()


class _Ballot:
    """One voter's finished labels, and its weighted logits from the slice `first` on."""

    def __init__(self, sums: Tensor) -> None:
        self.sums, self.first = sums, 0
        self.labels: list[Tensor] = []
        self.seen: set[tuple] = set()
