"""The radiotherapy and lesion measures on RTSTRUCT files."""

import numpy as np
import pytest

from nnunet_organbench import evaluate
from tests.io.dicom_files import square, write_rtstruct, write_seg, write_series

SHAPE = (24, 20, 6)


def test_polygons_give_the_path_unless_one_side_has_none(tmp_path):
    images = write_series(tmp_path / "ct", SHAPE, (1.0, 1.5, 2.0))
    cord = [(level, square(4, 4, 8)) for level in (1, 2)]
    write_rtstruct(tmp_path / "clinic/a.dcm", images, {"SpinalCord": cord})
    # It is moved by 0.3 mm, which changes no voxel, and is a slice longer.
    moved = [(level, square(4.3, 4, 8)) for level in (1, 2, 3)]
    write_rtstruct(tmp_path / "drawn/a.dcm", images, {"SpinalCord": moved})
    mask = np.zeros(SHAPE, bool)
    mask[4:12, 4:12, 1:3] = True
    write_seg(tmp_path / "painted/a.dcm", images, {"SpinalCord": mask})

    results = evaluate(
        tmp_path / "clinic",
        {name: tmp_path / name for name in ("drawn", "painted")},
        images=tmp_path / "ct",
        metrics="radiotherapy",
        apl_tolerance=0.1,
        crop="spinal cord",
    )

    rows = results.cases.set_index("model")
    # One side and 0.2 mm past each of its ends, and the opposite side but for 0.1 mm at each end.
    expected = [2 * (12 + 0.4 + 11.8), 1, 0.8, 1]
    columns = ["apl_mm", "dice", "dice_uncropped", "extra_slices"]
    assert rows.loc["drawn", columns].tolist() == pytest.approx(expected, abs=1e-4)
    assert rows.apl_mm["painted"] == 0
    assert "the APL of painted is on the voxels' outlines" in " ".join(results.findings)


def test_a_case_in_which_the_clinic_drew_no_tumour_has_false_lesions(tmp_path):
    body, tumour = {"Liver": [(1, square(2, 2, 9))]}, {"GTV": [(2, square(4, 4, 3))]}
    for case, drawn in (("ill", body | tumour), ("well", body)):
        images = write_series(tmp_path / "ct" / case, SHAPE)
        write_rtstruct(tmp_path / f"clinic/{case}.dcm", images, drawn)
        write_rtstruct(tmp_path / f"tool/{case}.dcm", images, body | tumour)

    results = evaluate(
        tmp_path / "clinic", {"tool": tmp_path / "tool"}, images=tmp_path / "ct", lesions="GTV"
    )

    assert sorted(results.lesions.status) == ["false", "found"]
    assert results.by_organ("false_lesions").loc["gtv", "tool"] == 0.5
