import pytest
import torch

from nnunet_organbench.checking import child
from nnunet_organbench.engine.cache import CACHE
from nnunet_organbench.engine.checker import Checker
from nnunet_organbench.engine.choice import ENGINE


@pytest.fixture(autouse=True)
def default_engine(monkeypatch, tmp_path):
    pytest.importorskip("triton")
    monkeypatch.delenv(ENGINE)
    monkeypatch.setenv(CACHE, str(tmp_path / "cache"))


@pytest.fixture
def in_this_process(monkeypatch, workspace):
    """Spare the child's imports, for faults that harm no process."""
    from nnunet_organbench.checking import rehearsal
    from tests.checking.plants import accept_any_speed

    rehearsal._write_cases.cache_clear()
    accept_any_speed(monkeypatch)
    monkeypatch.setattr(child, "_fail_before_memory_is_gone", lambda: None)

    def ask(_, trial):
        with torch.random.fork_rng(devices=[]):
            return child.answer(trial)[0]

    monkeypatch.setattr(Checker, "_ask", ask)
