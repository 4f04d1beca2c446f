"""The trial of a network's parts accepts what is right."""

import pytest
import torch

from nnunet_organbench.checking import layers
from nnunet_organbench.checking.child import answer
from nnunet_organbench.checking.judging import GRADIENT, judge
from nnunet_organbench.engine.parts import Part
from nnunet_organbench.engine.trials import Job, Trial
from nnunet_organbench.networks.recompute import Recompute
from nnunet_organbench.networks.table import ARCHITECTURES
from tests.half_floats import WideProducts
from tests.networks.small import FAST, small_options, smallest_geometry


def trial(key, purpose, precision="mixed", part=Part.LAYERS, on=FAST.parts):
    geometry = smallest_geometry(key)
    topology = {"strides": geometry.strides, "kernel_sizes": geometry.kernel_sizes}
    blueprint = ARCHITECTURES[key].blueprint(small_options(key), precision)
    patch = [*geometry.patch_size]
    return Trial(Job(purpose, "cpu", blueprint, 2, 3, patch, topology, {"batch_size": 2}), part, on)


@pytest.fixture(autouse=True)
def untimed(in_this_process, monkeypatch):
    monkeypatch.setattr(layers, "race", lambda *a: layers.Verdict(None, {"error": a[3]}))
    with WideProducts():
        yield


@pytest.mark.parametrize("key", ARCHITECTURES)
@pytest.mark.parametrize("purpose", ["training", "prediction"])
def test_the_ten_pass_in_float16_as_on_a_gpu(key, purpose, monkeypatch):
    monkeypatch.setattr(layers.devices, "running_on", lambda _: torch.autocast("cpu", torch.half))

    verdict, _ = answer(trial(key, purpose))

    assert verdict.fault is None
    assert verdict.figures["error"] < 0.1


def test_where_memory_is_short_it_recomputes_and_then_takes_one_sample(monkeypatch):
    tried, references = [], layers.Bench.references

    def needs_little(bench):
        tried.append((bench._batch, bench._recompute))
        if bench._batch > 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return references(bench)

    monkeypatch.setattr(layers.Bench, "references", needs_little)

    assert answer(trial("plain_unet", "training"))[0].fault is None
    assert tried == [(2, Recompute.NOTHING), (2, Recompute.ALL), (1, Recompute.ALL)]


@pytest.mark.parametrize(
    ("error", "lasting"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), False),
        (RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"), False),
        (OSError("No space left on device"), False),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), True),
    ],
)
def test_only_an_error_of_our_code_is_kept(monkeypatch, error, lasting):
    def fail(*_):
        raise error

    monkeypatch.setattr(layers.Bench, "references", fail)

    verdict, goes_on = answer(trial("plain_unet", "training"))

    assert verdict.fault and (verdict.lasting, goes_on) == (lasting, False)


def test_bfloat16_is_refused_where_it_moves_the_logits_far(monkeypatch):
    lower = trial("plain_unet", "prediction", part=Part.BFLOAT16, on=FAST.parts | {Part.BFLOAT16})
    assert 1e-4 < answer(lower)[0].figures["error"] < layers.BFLOAT16_ERROR

    monkeypatch.setattr(layers, "BFLOAT16_ERROR", 1e-4)
    assert "too far" in answer(lower)[0].fault


def test_one_small_gradient_among_large_ones_is_judged_by_itself():
    torch.manual_seed(0)
    exact = {f"{GRADIENT}{n}": torch.randn(5000) for n in range(50)} | {"output": torch.ones(9)}
    exact[f"{GRADIENT}7"] *= 0.02
    stock, ours = (
        {n: x * (1 + 1e-3 * torch.randn_like(x)) for n, x in exact.items()} for _ in "ab"
    )
    assert judge(ours, stock, exact)[0] is None

    ours[f"{GRADIENT}7"] *= 0.5
    assert f"{GRADIENT}7 is off" in judge(ours, stock, exact)[0]
    del ours[f"{GRADIENT}7"]
    assert "is missing" in judge(ours, stock, exact)[0]
