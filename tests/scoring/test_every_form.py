"""One cohort in every format, layout, orientation and unit gives the same rows."""

import itertools
from functools import cache, partial

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter

from nnunet_organbench import score_arrays
from nnunet_organbench.io.readers.formats import READERS
from nnunet_organbench.scoring.folders import score_folders
from tests.io.samples import ORIENTATIONS
from tests.io.writers import write_metaimage, write_nifti, write_nrrd, write_segments

IDS = {"liver": 1, "spleen": 2, "pancreas": 300}
# Five voxels are exactly 2 or 3 mm, so the last digit of a voxel's size decides NSD.
SPACING_MM = (0.6, 0.4, 2.5)
AFFINE = nib.affines.from_matvec(
    nib.eulerangles.euler2mat(0.2, -0.1, 0.05) * SPACING_MM, (-31.5, 12, 140)
)
CASES = ("case_1", "case_2")
NIFTI_UNITS, ITK_UNITS = ("mm", "m", "um"), ("mm", "cm", "m", "um")


def as_segments(path, labels, affine, *, unit, layered=False, without=()):
    """A mask, which has the value 255, is one segment that nobody named."""
    ids = {"Segment_1": 255} if labels.max() == 255 else IDS
    masks = {name: labels == label for name, label in reversed(ids.items())}
    places = [(n, 1) if layered else (0, n + 1) for n in range(len(masks))]
    merged = [sum(value * m for (_, value), m in zip(places, masks.values(), strict=True))]
    layers, names = [*masks.values()] if layered else merged, dict(zip(places, masks, strict=True))
    return write_segments(path, layers, names, affine, unit=unit, without=without)


def with_table(path, labels, affine, *, unit):
    return write_nifti(path, labels, affine, unit=unit, table={i: n for n, i in IDS.items()})


FORMATS = {
    "nifti": (".nii", write_nifti, NIFTI_UNITS),
    "nifti gz": (".nii.gz", write_nifti, NIFTI_UNITS),
    "nifti with names": (".nii.gz", with_table, NIFTI_UNITS),
    "pair": (".hdr", write_nifti, NIFTI_UNITS),
    "pair gz": (".hdr.gz", write_nifti, NIFTI_UNITS),
    "nrrd": (".nrrd", write_nrrd, ITK_UNITS),
    "nrrd text": (".nrrd", partial(write_nrrd, encoding="ascii"), ITK_UNITS),
    "nhdr": (".nhdr", partial(write_nrrd, encoding="raw"), ITK_UNITS),
    "mha": (".mha", write_metaimage, ITK_UNITS),
    "mhd": (".mhd", partial(write_metaimage, compressed=False), ITK_UNITS),
    "slicer": (".seg.nrrd", as_segments, ITK_UNITS),
    "slicer layers": (".seg.nrrd", partial(as_segments, layered=True), ITK_UNITS),
}
# Where a case's label map or masks go, and any image beside them.
LAYOUTS = {
    "flat": ("{case}", None),
    "flat with images": ("{case}_seg", "{case}_0000"),
    "folders": ("{case}/segmentation", "{case}/imaging"),
    "prefixed folders": ("{case}/{case}-label", "{case}/{case}-t2"),
    "masks": ("{case}/{organ}", "{case}/ct"),
    "mask folders": ("{case}/segmentations/{organ}", None),
    "listed": ("{hidden}", None),
    "listed masks": ("{hidden}{organ}", None),
}
FORMS = [*itertools.product(FORMATS, LAYOUTS)]


@cache
def cohort():
    """Lumpy organs, moved by five voxels. One is missed."""
    rng = np.random.default_rng(7)
    maps = {}
    for case in CASES:
        truth = np.zeros((34, 30, 7), "u2")
        for place, label in enumerate(IDS.values()):
            lump = gaussian_filter(rng.normal(size=(8, 20, 4)), 1.5) > -0.02
            truth[2 + 9 * place : 10 + 9 * place, 2:22, 1:5][lump] = label
        maps["reference", case] = truth
        maps["net", case] = np.roll(truth, (5, 5, 1) if case == CASES[0] else (0, 5, 0), (0, 1, 2))
    maps["net", CASES[1]][maps["net", CASES[1]] == 2] = 0
    stored = np.float32(SPACING_MM).tolist()
    rows = [
        score_arrays(maps["reference", c], maps["net", c], spacing_mm=stored, labels=IDS)
        for c in CASES
    ]
    return maps, pd.concat(rows, keys=CASES, names=["case"]).reset_index("case")


def write_side(root, source, form, layout, rng, orientations):
    """Write the reference or the model, and return its rows for --cases."""
    (ending, write, units), (name, image) = FORMATS[form], LAYOUTS[layout]
    rows = []
    for case in CASES:
        whole = cohort()[0][source, case]
        masks = {organ: (whole == label) * np.uint8(255) for organ, label in IDS.items()}
        for organ, values in masks.items() if "{organ}" in name else [("", whole)]:
            turned = nib.Nifti1Image(values, AFFINE).as_reoriented(next(orientations))
            stem = name.format(case=case, organ=organ, hidden=f"f{rng.integers(10**9)}")
            path, dtype = (
                root / source / f"{stem}{ending}",
                rng.choice(["<u2", ">i2", "<f4", ">f8"]),
            )
            write(path, np.asarray(turned.dataobj, dtype), turned.affine, unit=rng.choice(units))
            rows.append({"case": case, "source": source, "path": path, "organ": organ})
        if image:
            scan = whole.astype("i2") - 1000
            write_nifti(root / source / f"{image.format(case=case)}.nii", scan, AFFINE)
    return rows


def test_every_format_is_among_them():
    assert {ending.removeprefix(".seg") for ending, *_ in FORMATS.values()} == {*READERS}


@pytest.mark.parametrize(("form", "layout"), FORMS)
def test_the_rows_are_the_same(tmp_path, form, layout):
    seed = FORMS.index((form, layout))
    rng = np.random.default_rng(seed)
    orientations = itertools.islice(itertools.cycle(ORIENTATIONS), seed, None, 7)
    is_listed = layout.startswith("listed")
    fellows = [each for each in LAYOUTS if each.startswith("listed") == is_listed]
    # The reference takes every form in turn, and so does the model, in another order.
    other_form = [*FORMATS][(5 * seed + seed // len(FORMATS)) % len(FORMATS)]
    rows = write_side(tmp_path, "reference", form, layout, rng, orientations)
    rows += write_side(tmp_path, "net", other_form, rng.choice(fellows), rng, orientations)

    if is_listed:
        scores = score_folders(cases=pd.DataFrame(rows), labels=IDS)
    else:
        scores = score_folders(tmp_path / "reference", tmp_path / "net", labels=IDS)

    found = scores.cases.assign(case=scores.cases.case.str.removesuffix("_seg"))
    actual, expected = (t.set_index(["case", "organ"]).sort_index() for t in (found, cohort()[1]))
    pd.testing.assert_frame_equal(actual[expected.columns], expected, rtol=1e-9)
