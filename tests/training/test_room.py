"""A training that is short of memory recomputes, or says how much it needs."""

from pathlib import Path

import pytest
import torch

from nnunet_organbench.networks.memory import GIB, step_bytes
from nnunet_organbench.networks.recompute import Recompute
from nnunet_organbench.training import room
from nnunet_organbench.training.record import read_record
from tests.tiny import make_trainer


def test_it_recomputes_no_more_than_it_must_and_trains_the_same(planned, monkeypatch):
    def trained():
        torch.manual_seed(0)
        trainer = make_trainer()
        trainer.initialize()
        targets = [torch.zeros(2, 1, *x.shape[2:]) for x in trainer.network(image)]
        trainer.train_step({"data": image, "target": targets})
        return trainer

    image = torch.randn(2, 1, 16, 24, 32)
    roomy = trained()
    counts = [step_bytes(roomy.network, image.shape, roomy.device, level) for level in Recompute]
    assert roomy.recompute is Recompute.NOTHING and counts[0] > counts[1] > counts[2]

    for level, counted in zip(Recompute, counts, strict=True):
        monkeypatch.setattr(room, "available_bytes", lambda _, n=counted: room.with_margin(n))
        trainer = trained()
        assert trainer.recompute is level
        assert f"Recomputing {level}." in Path(trainer.log_file).read_text()
        torch.testing.assert_close(trainer.network.state_dict(), roomy.network.state_dict())

    trainer.run_training()
    assert read_record(Path(trainer.output_folder)).recomputed == "all blocks"


def test_one_that_cannot_fit_says_how_much_it_needs(planned, monkeypatch, capsys):
    monkeypatch.setattr(room, "step_bytes", lambda *a, **_: (20 - 4 * a[-1]) * GIB)
    monkeypatch.setattr(room, "available_bytes", lambda _: 8 * GIB)

    with pytest.raises(SystemExit, match="2"):
        make_trainer().run_training()

    assert "needs 12.0 GiB, or about 14.8 with its margin" in capsys.readouterr().err


def test_a_network_that_needs_its_values_trains_uncounted():
    class Branching(torch.nn.Conv3d):
        def forward(self, x):
            return super().forward(x if x.mean() > 0 else -x)

    said = []

    level = room.recomputing_needed(
        Branching(1, 2, 1), (2, 1, 4, 4, 4), torch.device("cpu"), said.append
    )

    assert level is Recompute.NOTHING and "not counted" in said[0]
