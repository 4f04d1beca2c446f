"""The table of file formats. A new one needs a reader, and a line in `READERS`."""

import stat
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.readers.itk import open_metaimage, open_nrrd
from nnunet_organbench.io.readers.nifti import open_nifti, open_pair
from nnunet_organbench.io.readers.volume import Volume, reading

if TYPE_CHECKING:  # it loads the compiler, which reading an image does not need
    from nnunet_organbench.io.readers.segmentation import Segmentation

# A reader returns a `Volume` if the file is an array of voxels, and otherwise a `Segmentation`.
READERS: dict[str, Callable[[Path], "Volume | Segmentation"]] = {
    ".nii.gz": open_nifti,
    ".nii": open_nifti,
    ".hdr": open_pair,
    ".hdr.gz": open_pair,
    ".nrrd": open_nrrd,
    ".nhdr": open_nrrd,
    ".mha": open_metaimage,
    ".mhd": open_metaimage,
}
# Those that nnU-Net trains on and writes.
SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")
# A file, or a function that checks and returns an image that is not one file.
Image = Path | Callable[[], Volume]


def volume_name(path: Path) -> str | None:
    """Return a volume's file name without its ending, and None for hidden and other files."""
    if (ending := _ending(path)) and not path.name.startswith("."):
        # 3D Slicer saves segmentations as NAME.seg.nrrd.
        return path.name[: -len(ending)].removesuffix(".seg")
    return None


def list_volumes(folder: Path) -> dict[str, Path]:
    """Return a folder's volumes by name, passing over hidden files and files of other kinds."""
    volumes: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if (name := volume_name(path)) and not path.is_dir():
            # 3D Slicer's NAME.seg.nrrd may lie beside its image, NAME.nrrd.
            twin = volumes.get(name)
            if twin and _is_slicers(twin) != _is_slicers(path):
                volumes[f"{name}_image"] = twin if _is_slicers(path) else path
                volumes[name] = path if _is_slicers(path) else twin
            elif volumes.setdefault(name, path) != path:
                raise InputError(f"{volumes[name]} and {path} have the same name. Remove one.")
    return volumes


def open_file(path: Path) -> "Volume | Segmentation":
    """Read and check a file's header."""
    require_text_name(path)
    if not (ending := _ending(path)):
        raise InputError(f"{path} is in no format that we read. Use one of {', '.join(READERS)}.")
    with reading(path):
        if not stat.S_ISREG(path.stat().st_mode):
            raise OSError("it is not a file")
        return READERS[ending](path)


def open_volume(path: Image) -> Volume:
    """Read and check the header of a file with one value a voxel."""
    if callable(path):
        return path()
    volume = open_file(path)
    if not isinstance(volume, Volume):
        raise InputError(f"{path} holds structures, and not voxels. Give an image or a label map.")
    if volume.channels > 1:
        raise InputError(
            f"{path} has {volume.channels} values a voxel, as probabilities and one-hot masks do. "
            "Save one label id a voxel (the argmax), or an image's channels as files."
        )
    return volume


def require_text_name(path: Path | str) -> None:
    """Refuse a path that is not UTF-8, which neither ITK nor a table can hold."""
    shown = str(path).encode(errors="replace").decode()
    if shown != str(path):
        raise InputError(f"{shown} has a name that is not UTF-8 text (shown as ?). Rename it.")


def _ending(path: Path) -> str | None:
    return next((ending for ending in READERS if path.name.lower().endswith(ending)), None)


def _is_slicers(path: Path) -> bool:
    return ".seg" in path.suffixes[-2:]
