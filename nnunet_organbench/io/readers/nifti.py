"""NIfTI and Analyze, through nibabel: ITK refuses the slightly skewed affines of real files."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.arrayproxy import ArrayProxy
from zlib_ng import gzip_ng

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.grids import same_size
from nnunet_organbench.io.readers.volume import Storage, Volume, checked_grid, is_usable

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # the codes for metres and microns
_TEMPLATE_SPACES = (3, 4, 5)  # an sform with such a code may be scaled to fit an atlas
_PLACEHOLDER = (1.0, 1.0, 1.0)


def open_nifti(path: Path) -> Volume:
    """Read and check the header of a single file. `nibabel.load` takes three times as long."""
    with gzip_ng.open(path) if _compression(path) else path.open("rb") as file:
        start = file.read(nib.Nifti2Header.sizeof_hdr)
        kinds = [k for k in (nib.Nifti1Header, nib.Nifti2Header) if k.may_contain_header(start)]
        if not kinds:
            raise ValueError("it does not start with a NIfTI header")
        file.seek(0)
        header = kinds[0].from_fileobj(file)
    return _volume((path,), header, header.get_best_affine(), ArrayProxy(path, header))


def open_pair(path: Path) -> Volume:
    """Read and check a `.hdr` file, whose voxels are in the `.img` beside it."""
    image: Any = nib.load(path)
    beside = (Path(each.filename) for each in image.file_map.values())
    return _volume((*dict.fromkeys((path, *beside)),), image.header, image.affine, image.dataobj)


def _volume(files: tuple[Path, ...], header: Any, affine: np.ndarray, stored: Any) -> Volume:
    path = files[0]
    if stored.dtype.kind not in "iuf":
        raise InputError(f"{path} holds colours or complex numbers. Save one number a voxel.")
    is_nifti = isinstance(header, nib.Nifti1Header)
    unit_mm = _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0) if is_nifti else 1.0
    spacing = [*map(float, header.get_zooms()), 1.0, 1.0][:3]
    affines, notes = _affines(header, affine, spacing)
    like_itk = is_nifti and header["qform_code"] > 0 and not notes
    grid = checked_grid(path, stored.shape, spacing, affines, unit_mm=unit_mm, like_itk=like_itk)
    voxels = Path(stored.file_like)
    storage = Storage(voxels, stored.dtype, compression=_compression(voxels), skip=stored.offset)
    channels = math.prod(stored.shape[3:])
    return Volume(
        path=path,
        files=files,
        grid=grid,
        read_blocks=partial(storage.blocks, grid.size, channels),
        channels=channels,
        slope=float(stored.slope),
        intercept=float(stored.inter),
        unit_mm=unit_mm,
        table=_table(path, header.extensions) if is_nifti else {},
        notes=notes,
    )


def _compression(path: Path) -> str | None:
    return "gzip" if path.suffix.lower() == ".gz" else None


def _affines(
    header: Any, affine: np.ndarray, spacing: list[float]
) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Return the affine that counts, then those that a library may take instead, and a note.

    nibabel takes the sform whenever there is one. ITK takes either form, by rules that change
    between its releases, and always takes the voxel size from pixdim.
    """
    sform_code, qform_code = (int(header.get(f"{form}form_code", 0)) for form in "sq")
    if not (sform_code or qform_code):
        of_itk = np.diag([-spacing[0], -spacing[1], spacing[2], 1])
        return [affine, of_itk], ("the header gives no orientation, so left and right are unknown",)
    if not sform_code:
        return [affine], ()
    qforms = []
    with suppress(ValueError, nib.spatialimages.HeaderDataError):
        qforms = [header.get_qform()] if qform_code else []
    if not is_usable(affine):
        return qforms or [affine], ()
    edges = voxel_sizes(affine)
    if same_size(edges, spacing):
        # Further apart than a quaternion's rounding: a tenth of a voxel, or of a radian.
        differs = qforms and np.abs(qforms[0] - affine).max() > 0.1 * min(spacing)
        notes = ("sform and qform differ, and either may match the other files",) if differs else ()
        return [affine, *qforms], notes
    # ACDC's sform has only directions. Any other disagreement is refused later.
    if same_size(edges, _PLACEHOLDER) or (qforms and sform_code in _TEMPLATE_SPACES):
        resized = affine @ np.diag([*np.divide(spacing, edges), 1])
        return [*qforms, resized, affine], ("the voxel size is pixdim's, and not the sform's",)
    return [affine], ()


def _table(path: Path, extensions: Sequence[Any]) -> Mapping[int, str]:
    """Read the names of the ids, as TotalSegmentator and Connectome Workbench store them."""
    for extension in extensions:
        if table := re.search(rb"<LabelTable>.*</LabelTable>", extension.content, re.DOTALL):
            try:
                return _parsed(table[0])
            except (ElementTree.ParseError, KeyError, ValueError) as error:
                raise InputError(
                    f"{path} has a damaged table of label names in its header ({error}). "
                    "Export it again."
                ) from error
    return {}


@lru_cache(maxsize=16)  # a cohort's files share one table
def _parsed(table: bytes) -> Mapping[int, str]:
    labels = ElementTree.fromstring(table).iter("Label")
    names = {int(label.attrib["Key"]): (label.text or "").strip() for label in labels}
    # Given no names, TotalSegmentator writes L1, L2 and so on.
    return {} if all(name in (f"L{key}", "") for key, name in names.items()) else names
