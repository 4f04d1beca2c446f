"""Which patches a network can take, and the nearest one that it can."""

from dataclasses import dataclass
from math import prod

from nnunet_organbench.errors import InputError


def _show(size: tuple[int, ...]) -> str:
    return " × ".join(map(str, size))


@dataclass(frozen=True)
class PatchRule:
    """A network's demands on the patch.

    Attributes:
        multiple: The network's total downsampling on each axis, which must divide the patch.
        normalises_bottleneck: Whether the deepest stage is normalised over its voxels, and so
            needs more than one.
    """

    multiple: tuple[int, ...]
    normalises_bottleneck: bool = True

    def nearest(self, patch: tuple[int, ...]) -> tuple[int, ...]:
        """The closest patch that obeys the rule; halfway, the larger."""
        axes = list(zip(patch, self.multiple, strict=True))
        cells = [max(1, (edge + step // 2) // step) for edge, step in axes]
        if self.normalises_bottleneck and prod(cells) == 1:
            # Double the axis that is closest to two cells already, the last among equals.
            cells[max(reversed(range(len(axes))), key=lambda i: axes[i][0] / axes[i][1])] = 2
        return tuple(count * step for count, step in zip(cells, self.multiple, strict=True))

    def check(self, label: str, patch: tuple[int, ...]) -> None:
        """Raise `InputError` if the network called `label` cannot take `patch`."""
        nearest = self.nearest(patch)
        if nearest == tuple(patch):
            return
        if tuple(patch) == tuple(self.multiple):
            cause = "its deepest stage would be a single voxel, which cannot be normalised"
        else:
            cause = f"the edges must be multiples of {_show(self.multiple)}"
        raise InputError(
            f"{label} cannot take a patch of {_show(patch)}: {cause}. "
            f"The nearest that works is patch_size = {list(nearest)}."
        )
