"""A folder of images in nnU-Net's naming: `CASE_0000`, `CASE_0001` and so on for each channel."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.limits import MAX_VOXELS
from nnunet_organbench.io.readers.formats import Volume, volume_name


@dataclass(frozen=True)
class Images:
    """What a folder holds. Hidden files, and those that are no volumes, do not count.

    Attributes:
        cases: Each case's files, both in nnU-Net's order.
        strays: The volumes of no case.
    """

    ending: str
    cases: dict[str, tuple[Path, ...]]
    strays: list[Path]

    def stray_fault(self, file: Path) -> str:
        return f"{file} is not named CASE_0000{self.ending}. Rename, convert or move it."

    def channel_faults(self, name: str, channels: int) -> list[str]:
        """Name the files that a case lacks, or has beyond `channels`."""
        files = self.cases[name]
        wanted = {files[0].with_name(f"{name}_{n:04d}{self.ending}") for n in range(channels)}
        return [
            f"{file} is {'missing' if file in wanted else 'one too many'}. Give every case "
            f"{channels} channel(s), numbered from 0000."
            for file in sorted(wanted ^ {*files})
        ]

    def require_sound(self, channels: int, *, other_formats: bool) -> None:
        """Raise `InputError` for every fault. `other_formats` lets such volumes lie there too."""
        strays = [f for f in self.strays if f.name.endswith(self.ending) or not other_formats]
        faults = [fault for name in self.cases for fault in self.channel_faults(name, channels)]
        if faults := [*map(self.stray_fault, strays), *faults]:
            raise InputError("\n".join(faults))


def list_images(folder: Path, ending: str) -> Images:
    """List a folder's cases. No file is opened."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the one that holds CASE_0000{ending}.")
    cases: dict[str, tuple[Path, ...]] = {}
    strays = []
    for file in sorted(filter(volume_name, folder.iterdir())):
        if name := re.fullmatch(rf"(.+)_\d{{4}}{re.escape(ending)}", file.name):
            cases[name[1]] = (*cases.get(name[1], ()), file)
        else:
            strays.append(file)
    if not cases:
        raise InputError(f"{folder} has no images named CASE_0000{ending}. Check their names.")
    return Images(ending, dict(sorted(cases.items())), strays)


def resampled_size(image: Volume, spacing_mm: Sequence[float]) -> int:
    """Return an image's number of voxels at another spacing, or refuse it if past the limits."""
    scale = math.prod(own / new for own, new in zip(image.grid.spacing_mm, spacing_mm, strict=True))
    if not 1 <= (voxels := image.grid.size * scale) <= MAX_VOXELS:
        planned = " × ".join(f"{size:.3g}" for size in spacing_mm)
        raise InputError(
            f"{image.path} would have {voxels:.3g} voxels at the planned spacing of {planned} mm, "
            f"and the limits are 1 to {MAX_VOXELS:,}. Check the voxel size and unit in its header."
        )
    return round(voxels)
