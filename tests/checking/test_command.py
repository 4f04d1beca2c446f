import json

import pytest

from nnunet_organbench import InputError, check
from nnunet_organbench.checking import costs, layers, timing
from nnunet_organbench.cli.main import main
from nnunet_organbench.engine.checker import Checker
from nnunet_organbench.engine.choice import has_bfloat16
from nnunet_organbench.engine.parts import Part
from tests.tiny import make_trainer, replan


@pytest.fixture
def quick(planned, in_this_process, monkeypatch):
    monkeypatch.setattr(costs, "_TIMED_S", 0)
    monkeypatch.setattr(timing.Load, "is_high", lambda _: False)
    monkeypatch.setattr(layers, "BFLOAT16_SLOWEST", timing.SLOWEST)


def test_it_prints_and_keeps_all_that_a_training_needs(planned, quick, monkeypatch, capsys):
    command = f"check umamba_bot -d 901 -device cpu -o {planned / 'check.json'}".split()
    monkeypatch.setenv("ORGANBENCH_ENGINE", "stock")  # which the check must not follow

    assert main(command) == 0

    printed = capsys.readouterr().out
    (report,) = json.loads((planned / "check.json").read_text())["networks"].values()
    assert report["training"]["engine"] == ["data path", "steps", "layers", "scan"]
    for side in ("stock", "fast"):
        cost = report["training"]["costs"][side]
        assert cost["fold_hours"] == pytest.approx(
            (4 * cost["iteration"] + 2 * cost["validation"]) / 3600
        )
        assert f"{side} {1000 * cost['step']:,.1f} ms" in printed
    passes = [1000 * report["prediction"]["costs"]["fast"][x] for x in ("stock_forward", "forward")]
    assert "stock {:,.1f} ms, fast {:,.1f} ms".format(*passes) in printed
    assert printed.count("passed the check, error") == 7 + has_bfloat16()

    monkeypatch.delenv("ORGANBENCH_ENGINE")
    monkeypatch.setattr(Checker, "_ask", lambda *_: pytest.fail("it was kept"))
    assert main(command) == 0
    assert all(line in printed for line in capsys.readouterr().out.splitlines())
    trainer = make_trainer("nnUNetTrainerUMambaBot")
    trainer.initialize()
    assert trainer.engine.as_json() == report["training"]["engine"]
    assert trainer.prediction_engine.as_json() == report["prediction"]["engine"]


def test_after_a_thorough_check_training_compiles(planned, quick, monkeypatch):
    import torch

    replan(planned, patch=(8, 8, 8))
    compile_, race = torch.compile, layers.race
    monkeypatch.setattr(torch, "compile", lambda f, **_: compile_(f, backend="aot_eager"))
    monkeypatch.setattr(layers, "race", lambda *a: race(*a[:4]))

    report = check("plain_unet", dataset=901, device="cpu", only="training", thorough=True)

    sides = report["networks"]["nnU-Net"]["training"]["costs"]
    assert [*sides] == ["stock", "fast", "compiled stock", "compiled fast"]
    assert all(side["step"] > 0 for side in sides.values())
    trainer = make_trainer()
    trainer.initialize()
    assert Part.COMPILE in trainer.engine
    assert isinstance(trainer.network, torch._dynamo.OptimizedModule)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "mine.json"}, "Give another file"),
        ({"out": "check.csv"}, "ends in .json"),
        ({"patch": (64, 64)}, "three edges"),
        ({"patch": (64, 64, 64), "dataset": 901}, "Leave out --patch"),
        ({"architectures": "swin_unetr", "patch": (40, 40, 40)}, "nearest that works"),
        ({"architectures": "swin"}, "unknown network"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.json").write_text("{}")

    with pytest.raises(InputError, match=message):
        check(device="cpu", **options)
    assert (tmp_path / "mine.json").read_text() == "{}"
