"""Other ways in which real NIfTI files place the same voxels, and one in which they break."""

import nibabel as nib
import numpy as np


def placed(image, qform, sform, unit="mm"):
    other = nib.Nifti1Image(np.asarray(image.dataobj), None)
    other.header.set_qform(qform, 1)
    other.header.set_sform(sform, 2)
    other.header.set_xyzt_units(unit)
    return other


def in_unit(image, unit, mm):
    affine = np.diag([1 / mm, 1 / mm, 1 / mm, 1]) @ image.affine
    return placed(image, affine, affine, unit)


ODD_HEADERS = {
    "acdc": lambda image: placed(image, image.affine, np.diag([-1, -1, 1, 1])),
    "metres": lambda image: in_unit(image, "meter", 1000),
    "microns": lambda image: in_unit(image, "micron", 0.001),
    "other_qform": lambda image: placed(image, image.affine + 30 * np.eye(4, k=3), image.affine),
    "fourth_axis": lambda image: nib.Nifti1Image(
        np.asarray(image.dataobj)[..., None], image.affine
    ),
}


def break_checksum(path):
    """Change a gzip file's checksum, which leaves every voxel readable."""
    content = bytearray(path.read_bytes())
    content[-8] ^= 1
    path.write_bytes(content)
