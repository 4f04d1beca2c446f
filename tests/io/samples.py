"""A small abdomen, and ways to save it."""

import itertools
import json

import nibabel as nib
import numpy as np
import SimpleITK as sitk

AFFINE = np.array([[-0.75, 0, 0, 20], [0, 1.25, 0, -30], [0, 0, 2.5, 7], [0, 0, 0, 1]])
SPACING_MM = (0.75, 1.25, 2.5)
LABELS = {"background": 0, "spleen": 1, "right_kidney": 2, "left_kidney": 3}
ORIENTATIONS = [
    np.column_stack((axes, signs))
    for axes in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]


def abdomen(shift=0):
    """A spleen and two kidneys in AMOS's ids, with no symmetry along any axis."""
    labels = np.zeros((70, 20, 10), np.uint8)
    labels[48:67, 2:9, 5:9] = 1
    labels[6:19, 10:17, 1:5] = 2
    labels[50:62, 11:18, 1:4] = 3
    labels[48:53, 2:5, 5] = 0
    return np.roll(labels, (2 * shift, shift, shift // 2), (0, 1, 2))


def save(path, labels, affine=AFFINE, orientation=None):
    """Write with nibabel or, by the file's ending, SimpleITK."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = nib.Nifti1Image(labels, affine, dtype=labels.dtype)
    if orientation is not None:
        image = image.as_reoriented(orientation)
    if path.suffix in (".nrrd", ".mha"):
        bridge = path.with_name(".bridge.nii")
        nib.save(image, bridge)
        sitk.WriteImage(sitk.ReadImage(bridge), path, useCompression=True)
        bridge.unlink()
    else:
        nib.save(image, path)
    return path


def save_masks(folder, labels, names):
    """Write one binary file for each name and id."""
    for name, label in names.items():
        if label:
            save(folder / f"{name}.nii.gz", (labels == label).astype(np.uint8))
    return folder


def save_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path
