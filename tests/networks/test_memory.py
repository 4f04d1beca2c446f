"""Recomputing changes the memory that a step needs, and nothing else."""

import copy
from itertools import accumulate

import pytest
import torch

from nnunet_organbench.engine.parts import STOCK
from nnunet_organbench.networks.as_on_gpu import gpu_step_bytes
from nnunet_organbench.networks.memory import step_bytes
from nnunet_organbench.networks.recompute import Recompute, set_recomputing
from nnunet_organbench.networks.table import ARCHITECTURES
from tests.networks.small import FAST, SMALL_GEOMETRY, build_small, on, smallest_geometry
from tests.networks.test_fast import DEVICE, disturbed

CPU = torch.device("cpu")


def step(network, image, level):
    network = copy.deepcopy(network)
    set_recomputing(network, level, image.shape[2:].numel())
    torch.manual_seed(0)  # for drop path
    outputs = network(image)
    sum(output.sin().mean() for output in outputs).backward()
    gradients = {name: weight.grad for name, weight in network.named_parameters()}
    return outputs, gradients, network.state_dict()


@pytest.mark.parametrize(
    ("key", "engine"),
    [*((key, FAST) for key in ARCHITECTURES), ("segresnet", STOCK), ("umamba_bot", STOCK)],
)
def test_the_gradients_and_running_statistics_stay_the_same(key, engine):
    geometry = smallest_geometry(key)
    network = on(engine, disturbed(build_small(key, geometry)))
    image = torch.randn(2, 2, *geometry.patch_size, dtype=torch.float64, device=DEVICE)

    plain, recomputed = (
        step(network, image, level) for level in (Recompute.NOTHING, Recompute.ALL)
    )

    torch.testing.assert_close(recomputed, plain, rtol=1e-7, atol=1e-9)


def test_a_compiled_network_recomputes_too():
    network = build_small("segresnet", smallest_geometry("segresnet"))
    image = torch.randn(2, 2, 16, 16, 32)
    _, expected, statistics = step(network, image, Recompute.NOTHING)
    set_recomputing(network, Recompute.FULL_RESOLUTION, image.shape[2:].numel())

    outputs = torch.compile(network, backend="eager")(image)
    sum(output.sin().mean() for output in outputs).backward()

    torch.testing.assert_close({n: w.grad for n, w in network.named_parameters()}, expected)
    torch.testing.assert_close(network.state_dict(), statistics)


@pytest.mark.parametrize("level", Recompute)
def test_the_count_is_near_to_what_the_profiler_sees_allocated(level):
    network = build_small("resenc_m", base_features=16)
    image = torch.randn(2, 2, *SMALL_GEOMETRY.patch_size)
    counted = step_bytes(network, image.shape, CPU, level)

    set_recomputing(network, level, image.shape[2:].numel())
    with torch.profiler.profile(profile_memory=True) as profile:
        sum(x.softmax(1).sum() + x.log_softmax(1).sum() for x in network(image)).backward()
    events = profile.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    # A convolution's work space depends on the processor, and is left to the margin.
    inside = [
        (e.start_ns(), e.end_ns()) for e in events if e.name().startswith("aten::convolution")
    ]
    totals = zip(changes, accumulate(size for _, size in changes), strict=True)
    seen = max(total for (at, _), total in totals if not any(a <= at <= b for a, b in inside))

    assert counted == pytest.approx(seen, rel=0.25)


def test_fused_attention_is_also_counted_while_it_is_recomputed():
    network = on(FAST, build_small("swin_unetr"))
    shape = 2, SMALL_GEOMETRY.input_channels, *SMALL_GEOMETRY.patch_size

    least, most = (gpu_step_bytes(network, shape, x) for x in (Recompute.ALL, Recompute.NOTHING))

    assert least < most
