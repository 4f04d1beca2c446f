"""Small DICOM files, written with pydicom alone so that they owe nothing to our reader."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import (
    CTImageStorage,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    RTStructureSetStorage,
    SegmentationStorage,
    generate_uid,
)

AXIAL = (1, 0, 0, 0, 1, 0)
NAME, ID, BORN = "Quixley^Zebedee", "MRN7731942", "19470923"
_OF_STUDY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyInstanceUID"),
    *("StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName"),
)


def item(**elements):
    dataset = Dataset()
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    return dataset


def save(dataset, path, syntax=ExplicitVRLittleEndian):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    return path


def texts(numbers):
    return [f"{number:.9g}" for number in np.ravel(numbers)]


def write_series(
    folder,
    shape=(24, 20, 6),
    spacing=(1.0, 1.5, 2.0),
    origin=(-10.0, 20.0, -30.0),
    orientation=AXIAL,
    *,
    offsets=None,
    values=None,
    **elements,
):
    """Write a CT and return its data sets. Sizes go by column, row and slice.

    `offsets` are the slices' positions from the origin, if they are not evenly stacked.
    """
    row, column = np.reshape(orientation, (2, 3))
    if offsets is None:
        offsets = np.outer(np.arange(shape[2]) * spacing[2], np.cross(row, column))
    if values is None:
        values = np.random.default_rng(0).integers(-1000, 1000, (*shape[:2], len(offsets)))
    shared = {
        **dict(PatientName=NAME, PatientID=ID, PatientBirthDate=BORN, PatientSex="O"),  # noqa: C408
        **dict.fromkeys(("AccessionNumber", "ReferringPhysicianName", "Manufacturer"), ""),
        **{"StudyID": "1", "StudyDate": "20240102", "StudyTime": "030405", "SeriesNumber": 1},
        **{k: generate_uid() for k in ("StudyInstanceUID", "SeriesInstanceUID")},
        **{"FrameOfReferenceUID": generate_uid(), "PositionReferenceIndicator": ""},
        **{"SOPClassUID": CTImageStorage, "Modality": "CT", "PatientPosition": "HFS"},
        **{"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"], "SliceThickness": spacing[2]},
        **{"ImageOrientationPatient": texts(orientation), "PixelSpacing": texts(spacing[1::-1])},
        **{"Rows": shape[1], "Columns": shape[0], "SamplesPerPixel": 1},
        **{"BitsAllocated": 16, "BitsStored": 16, "HighBit": 15, "PixelRepresentation": 0},
        **{"PhotometricInterpretation": "MONOCHROME2"},
        **{"RescaleIntercept": -1024, "RescaleSlope": 1},
        **elements,
    }
    datasets = []
    for index, offset in enumerate(offsets):
        dataset = item(
            **shared,
            SOPInstanceUID=generate_uid(),
            InstanceNumber=len(offsets) - index,
            ImagePositionPatient=texts(np.add(origin, offset)),
            PixelData=(values[..., index].T + 1024).astype("<u2").tobytes(),
        )
        # The order of the names says nothing.
        save(dataset, Path(folder) / f"IM{dataset.SOPInstanceUID[-9:]}")
        datasets.append(dataset)
    return datasets


def in_patient(images, corners, level):
    """Turn (column, row) indices on the slice `level` into millimetres. No index need be whole."""
    first, last = (np.array(images[n].ImagePositionPatient, float) for n in (0, -1))
    axes = np.reshape(images[0].ImageOrientationPatient, (2, 3)).astype(float)
    steps = axes * np.array(images[0].PixelSpacing, float)[::-1, None]
    return first + np.asarray(corners) @ steps + level * (last - first) / max(len(images) - 1, 1)


def square(left, top, size):
    """Outline `size` × `size` voxels along their edges."""
    return np.add([(0, 0), (size, 0), (size, size), (0, size)], (left - 0.5, top - 0.5))


def rtstruct(images, structures, **elements):
    """Make a set from each name's contours: (slice, corners), or (slice, corners, type)."""
    first, structures = images[0], [*dict(structures).items()]

    def contour(level, corners, kind="CLOSED_PLANAR"):
        made = item(ContourGeometricType=kind, NumberOfContourPoints=len(corners))
        made.ContourData = texts(in_patient(images, corners, level))
        if level in range(len(images)):
            made.ContourImageSequence = [_reference(images[int(level)])]
        return made

    series = item(SeriesInstanceUID=first.SeriesInstanceUID)
    series.ContourImageSequence = [*map(_reference, images)]
    frame = item(FrameOfReferenceUID=first.FrameOfReferenceUID)
    frame.RTReferencedStudySequence = [item(RTReferencedSeriesSequence=[series])]
    dataset = _derived(first, RTStructureSetStorage, "RTSTRUCT")
    dataset.StructureSetLabel = "Plan"
    dataset.ReferencedFrameOfReferenceSequence = [frame]
    dataset.StructureSetROISequence = [
        item(ROINumber=3 * n, ReferencedFrameOfReferenceUID=first.FrameOfReferenceUID, ROIName=name)
        for n, (name, _) in enumerate(structures, 1)
    ]
    dataset.ROIContourSequence = [
        item(ReferencedROINumber=3 * n, ContourSequence=[contour(*each) for each in contours])
        for n, (_, contours) in enumerate(structures, 1)
    ][::-1]
    dataset.update(item(**elements))
    return dataset


def write_rtstruct(path, images, structures, **elements):
    return save(rtstruct(images, structures, **elements), path, ImplicitVRLittleEndian)


def write_seg(path, images, masks, *, corner=(0, 0, 0), turned=False):
    """Write BINARY frames, but for the empty ones.

    The masks' first voxel is at `corner`. With `turned`, each frame is stored a quarter turn on.
    """
    first = images[0]
    dataset = _derived(first, SegmentationStorage, "SEG")
    row, column = np.reshape(first.ImageOrientationPatient, (2, 3)).astype(float)
    frames, groups = [], []
    for number, mask in enumerate(masks.values(), 1):
        for index in np.flatnonzero(mask.any(axis=(0, 1)))[::-1]:
            frames.append(np.rot90(mask[..., index].T, int(turned)))
            start = np.add(corner[:2], (len(mask) - 1 if turned else 0, 0))
            position = texts(in_patient(images, start, index + corner[2]))
            groups.append(
                item(
                    PlanePositionSequence=[item(ImagePositionPatient=position)],
                    SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
                )
            )
    orientation = texts([column, -row] if turned else [row, column])
    shared = item(PlaneOrientationSequence=[item(ImageOrientationPatient=orientation)])
    spacing = [*first.PixelSpacing][:: -1 if turned else 1]
    shared.PixelMeasuresSequence = [item(PixelSpacing=spacing, SliceThickness=first.SliceThickness)]
    packed = np.packbits(frames, bitorder="little").tobytes()
    dataset.update(
        item(
            ReferencedSeriesSequence=[item(SeriesInstanceUID=first.SeriesInstanceUID)],
            FrameOfReferenceUID=first.FrameOfReferenceUID,
            **{"Rows": len(frames[0]), "Columns": len(frames[0][0]), "NumberOfFrames": len(frames)},
            **{"BitsAllocated": 1, "BitsStored": 1, "SamplesPerPixel": 1},
            SegmentationType="BINARY",
            SegmentSequence=[item(SegmentNumber=n, SegmentLabel=s) for n, s in enumerate(masks, 1)],
            SharedFunctionalGroupsSequence=[shared],
            PerFrameFunctionalGroupsSequence=groups,
        )
    )
    dataset.add_new("PixelData", "OB", packed + b"\0" * (len(packed) % 2))
    return save(dataset, path)


def _derived(image, sop_class, modality):
    return item(
        **{keyword: image.get(keyword) for keyword in _OF_STUDY},
        **{"SOPClassUID": sop_class, "Modality": modality},
        **{"SOPInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid()},
    )


def _reference(image):
    return item(
        ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID
    )
