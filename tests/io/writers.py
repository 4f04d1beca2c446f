"""Files as other programs write them, made from each format's own description."""

import gzip
import zlib

import nibabel as nib
import numpy as np
import SimpleITK as sitk

from tests.io.samples import AFFINE

MM = {"mm": 1, "cm": 10, "m": 1000, "um": 1e-3}
_LPS = np.diag([-1, -1, 1, 1])
_NRRD_TYPES = {"u1": "uchar", "u2": "ushort", "i2": "short", "f4": "float", "f8": "double"}
_META_TYPES = {code: f"MET_{name.upper()}" for code, name in _NRRD_TYPES.items()}


def in_unit(affine, unit):
    return np.diag([1 / MM[unit]] * 3 + [1]) @ affine


def write_nifti(path, values, affine=AFFINE, *, unit="mm", table=None):
    """With `table`, as TotalSegmentator's --ml does. The ending may be .hdr."""
    kind = nib.Nifti1Pair if ".hdr" in path.suffixes else nib.Nifti1Image
    image = kind(values, in_unit(affine, unit), dtype=values.dtype)
    image.header.set_xyzt_units({"mm": "mm", "m": "meter", "um": "micron"}[unit])
    if table:
        rows = "".join(f'<Label Key="{k}"><![CDATA[{n}]]></Label>\n' for k, n in table.items())
        xml = f'<?xml version="1.0"?> <CaretExtension><LabelTable>{rows}</LabelTable>'
        extension = nib.nifti1.Nifti1Extension(0, f"{xml}</CaretExtension>\n  ".encode())
        image.header.extensions.append(extension)
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)
    return path


def write_forms(path, values, *, qform=None, sform=None, codes=(1, 2), pixdim=None):
    """Write a NIfTI file whose two affines and voxel size are set apart."""
    header = nib.Nifti1Header()
    header.set_data_dtype(values.dtype)
    header.set_data_shape(values.shape)
    header.set_qform(qform, codes[0])
    header.set_sform(sform, codes[1])
    if pixdim:
        header.set_zooms(pixdim)
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(values, None, header), path)
    return path


def through_itk(like, path, values):
    """Write a prediction on a file's grid, as stock nnU-Net's default writer does."""
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    image = sitk.GetImageFromArray(values.T)
    image.CopyInformation(sitk.ReadImage(like))
    sitk.WriteImage(image, path)
    return path


def write_nrrd(path, values, affine=AFFINE, *, unit="mm", encoding="gzip", fields=None):
    """A fourth axis comes first, as in Slicer's files. The ending may be .nhdr."""
    layered = values.ndim == 4
    *axes, origin = (f"({x},{y},{z})" for x, y, z, _ in (_LPS @ in_unit(affine, unit)).T)
    lines = [
        *("NRRD0004", "# a comment: no field", f"type: {_NRRD_TYPES[values.dtype.str[1:]]}"),
        *(f"dimension: {values.ndim}", "space: left-posterior-superior"),
        f"sizes: {' '.join(map(str, values.shape))}",
        f"space directions: {'none ' * layered}{' '.join(axes)}",
        f"kinds: {'list ' * layered}domain domain domain",
        f"endian: {'big' if values.dtype.str[0] == '>' else 'little'}",
        *(f"encoding: {encoding}", f"space origin: {origin}"),
        *[f'space units: "{unit}" "{unit}" "{unit}"'] * (unit != "mm"),
        *(f"{key}:={text}" for key, text in (fields or {}).items()),
    ]
    raw = values.tobytes("F")
    packers = {"raw": lambda: raw, "gzip": lambda: gzip.compress(raw, 1)}
    packers["ascii"] = lambda: " ".join(map(str, values.ravel("F"))).encode()
    return _write(path, lines, packers[encoding](), ".nhdr", "data file: {}", "")


def write_metaimage(path, values, affine=AFFINE, *, unit="mm", compressed=True):
    """The ending may be .mhd."""
    lps = _LPS @ in_unit(affine, unit)
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    raw = values.tobytes("F")
    packed = zlib.compress(raw, 1) if compressed else raw
    fields = {
        "ObjectType": ["Image"],
        "NDims": [3],
        "BinaryData": [True],
        "BinaryDataByteOrderMSB": [values.dtype.str[0] == ">"],
        "CompressedData": [compressed],
        **({"CompressedDataSize": [len(packed)]} if compressed else {}),
        "TransformMatrix": (lps[:3, :3] / spacing).T.ravel(),
        "Offset": lps[:3, 3],
        "ElementSpacing": spacing,
        "DistanceUnits": [unit],
        "DimSize": values.shape,
        "ElementType": [_META_TYPES[values.dtype.str[1:]]],
    }
    lines = [f"{key} = {' '.join(map(str, value))}" for key, value in fields.items()]
    return _write(path, lines, packed, ".mhd", "ElementDataFile = {}", "ElementDataFile = LOCAL")


def write_segments(path, layers, names, affine=AFFINE, *, crop=True, without=(), unit="mm"):
    """Write a segmentation as Slicer's manual describes it.

    `names` has (layer, value) as keys, and a name, or a name and an id, as values. Fields whose
    key ends in one of `without` are left out.
    """
    stack = np.stack(layers).astype("u1")
    filled = np.argwhere(stack.any(axis=0))
    first, last = (filled.min(0), filled.max(0)) if len(filled) else np.zeros((2, 3), int)
    if not crop:
        first, last = np.zeros(3, int), np.subtract(stack.shape[1:], 1)
    box = stack[:, *map(slice, first, last + 1)]
    ends = [end for size in stack.shape[1:] for end in (0, size - 1)]
    geometry = "".join(f"{number};" for number in (*in_unit(affine, unit).ravel(), *ends))
    fields = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ConversionParameters": "Joint smoothing|0|Text.&Reference image geometry|"
        f"{geometry}|Text.&",
    }
    for n, ((layer, value), name) in enumerate(names.items()):
        name, id_ = (name, f"Segment_{n + 1}") if isinstance(name, str) else name
        own = {"ID": id_, "Name": name, "Layer": layer, "LabelValue": value}
        fields |= {f"Segment{n}_{key}": text for key, text in own.items()}
    fields = {key: text for key, text in fields.items() if not key.endswith(tuple(without))}
    moved = affine @ nib.affines.from_matvec(np.eye(3), first)
    return write_nrrd(path, box if len(layers) > 1 else box[0], moved, unit=unit, fields=fields)


def _write(path, lines, voxels, detached, pointer, attached):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == detached:
        apart = path.with_name(f"{path.stem} voxels.bin")
        apart.write_bytes(voxels)
        attached, voxels = pointer.format(apart.name), b""
    path.write_bytes("\n".join([*lines, attached, ""]).encode() + voxels)
    return path
