import pytest

from nnunet_organbench import InputError
from nnunet_organbench.engine import DATA, ENGINE, is_fast


@pytest.mark.parametrize(
    ("engine", "data", "device", "expected"),
    [
        ("", "", "cpu", (True, True)),
        ("", "", "cuda", (False, False)),
        ("fast", "", "cuda", (True, True)),
        (" Stock ", "", "cpu", (False, False)),
        ("fast", "stock", "cuda", (True, False)),
        ("", "fast", "cuda", (False, True)),
        ("fast", "fast", "mps", (False, False)),
    ],
)
def test_the_data_path_follows_the_engine_unless_set(monkeypatch, engine, data, device, expected):
    monkeypatch.setenv(ENGINE, engine)
    monkeypatch.setenv(DATA, data)

    assert (is_fast(device), is_fast(device, DATA)) == expected


def test_a_mistyped_engine_gets_the_nearest_name(monkeypatch):
    monkeypatch.setenv(ENGINE, "fats")

    with pytest.raises(InputError, match=f"{ENGINE}: .*Did you mean 'fast'"):
        is_fast("cpu")
