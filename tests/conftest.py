import os
import shutil
from pathlib import Path

import pytest

from tests.tiny import DATASET, use_workspace, write_overrides


@pytest.fixture(scope="session", autouse=True)
def forced_engine(tmp_path_factory):
    """The default engine depends on timings. The tests of the self-check ask for it."""
    os.environ.update(
        ORGANBENCH_ENGINE="fast", ORGANBENCH_CACHE=str(tmp_path_factory.mktemp("cache"))
    )


@pytest.fixture(scope="session")
def shared():
    """Real images and label maps, which are not part of the repository."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return folder


@pytest.fixture(scope="session")
def published():
    """The folder of the paper's tables."""
    return Path(__file__).parent / "data/published"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """Empty nnU-Net folders, named by the environment."""
    use_workspace(tmp_path, monkeypatch)
    return tmp_path


@pytest.fixture(scope="session")
def planned_once(tmp_path_factory):
    from nnunet_organbench import plan
    from nnunet_organbench.datasets.synthetic import write_training_set

    root = tmp_path_factory.mktemp("planned")
    write_training_set(root / "nnUNet_raw" / DATASET, 4, spacing_mm=(10.0, 10.0, 16.0))
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_workspace(root, monkeypatch)
        plan(DATASET, write_overrides(root / "tiny.toml"), workers=1)
    return root


@pytest.fixture
def planned(planned_once, workspace):
    """A workspace with four synthetic cases, planned with `tiny.toml`."""
    shutil.copytree(planned_once, workspace, dirs_exist_ok=True)
    return workspace
