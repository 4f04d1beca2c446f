import pytest

from tests.io.samples import abdomen, save


@pytest.fixture
def study(tmp_path):
    """A reference folder `truth` and a model `net`, each with the cases a, b and c."""
    for shift, case in enumerate("abc"):
        save(tmp_path / f"truth/{case}.nii.gz", abdomen())
        save(tmp_path / f"net/{case}.nii.gz", abdomen(shift))
    return tmp_path
