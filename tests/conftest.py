from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """Real data and reference outputs, which are not part of the repository."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return folder
