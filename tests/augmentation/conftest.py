import pytest

from tests.augmentation.loaders import write_cases


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    return write_cases(tmp_path_factory.mktemp("cases"))
