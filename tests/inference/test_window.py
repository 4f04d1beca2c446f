import itertools

import numpy as np
import pytest
import torch
from nnunetv2.inference.sliding_window_prediction import (
    compute_gaussian,
    compute_steps_for_sliding_window,
)
from torch import nn

from nnunet_organbench import InputError
from nnunet_organbench.inference import devices, window
from nnunet_organbench.inference.window import SlidingWindow
from tests.inference.models import CPU
from tests.networks.small import FAST

PATCH = (4, 6, 5)
CUDA = torch.device("cuda")


def whole(sliding, image):
    shares = []
    logits = torch.cat(list(sliding.slabs(image, shares.append)), dim=1)
    assert sum(shares) == pytest.approx(1)
    return logits


@torch.no_grad()
def plain_window(networks, image, axes, step):
    """One patch and mirroring at a time, into one array."""
    lack = np.maximum(np.subtract(PATCH, image.shape[1:]), 0)
    padded = torch.tensor(np.pad(image, [(0, 0), *zip(lack // 2, lack - lack // 2, strict=True)]))
    total, weight = torch.zeros(3, *padded.shape[1:]), torch.zeros(padded.shape[1:])
    gaussian = compute_gaussian(PATCH, value_scaling_factor=10, device=CPU).float()
    flips = [list(itertools.compress(axes, on)) for on in np.ndindex(*[2] * len(axes))]
    for corner in itertools.product(*compute_steps_for_sliding_window(weight.shape, PATCH, step)):
        box = (..., *map(slice, corner, np.add(corner, PATCH)))
        for network, flip in itertools.product(networks, flips):
            dims = [axis + 1 for axis in flip]
            total[box] += network(padded[box].flip(dims)).flip(dims) * gaussian
            weight[box] += gaussian
    return (total / weight)[:, *map(slice, lack // 2, lack // 2 + image.shape[1:])]


def test_slabs_add_up_to_the_plain_window(monkeypatch):
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    for _ in range(25):
        image = rng.standard_normal((2, *rng.integers(1, [16, 9, 9])), np.float32)
        networks = [nn.Conv3d(2, 3, 3, padding=1) for _ in range(rng.integers(1, 3))]
        axes, step = np.flatnonzero(rng.random(3) < 0.5).tolist(), rng.choice([0.3, 0.5, 1])
        monkeypatch.setattr(window, "SLAB_VALUES", rng.integers(1, 900))
        options = {"mirror_axes": axes, "step": step, "batch_size": rng.integers(1, 9)}

        actual = whole(SlidingWindow(networks, PATCH, 3, CPU, **options), image)

        np.testing.assert_allclose(actual, plain_window(networks, image, axes, step), atol=1e-5)


def test_the_first_slab_comes_after_one_row_of_patches():
    network, batches = nn.Conv3d(1, 3, 1), []
    network.register_forward_hook(lambda _, inputs, __: batches.append(len(inputs[0])))

    next(SlidingWindow([network], PATCH, 3, CPU).slabs(np.ones((1, 400, 9, 5), np.float32), float))

    assert batches == [2]


@pytest.mark.parametrize(
    ("room", "asked", "ends_with"), [(3, None, 2), (0, None, None), (1, 2, None)]
)
def test_a_batch_is_halved_when_memory_runs_out_unless_it_was_asked_for(room, asked, ends_with):
    def limit(_, inputs):
        if len(inputs[0]) > room:
            raise torch.OutOfMemoryError

    networks = [nn.Conv3d(1, 3, 3, padding=1) for _ in range(2)]
    image = np.random.default_rng(0).standard_normal((1, 7, 9, 8), np.float32)
    expected = plain_window(networks, image, (0, 1), 0.5)
    networks[1].register_forward_pre_hook(limit)
    sliding = SlidingWindow(networks, PATCH, 3, CPU, mirror_axes=(0, 1), batch_size=asked)

    if ends_with is None:
        with pytest.raises(torch.OutOfMemoryError):
            whole(sliding, image)
    else:
        np.testing.assert_allclose(whole(sliding, image), expected, atol=1e-5)
        assert sliding.batch_size == ends_with


@pytest.mark.parametrize(
    ("free_gb", "batch", "room"), [(1, 1, False), (11, 2, True), (78, 2, True)]
)
def test_batches_and_sums_follow_a_mock_gpus_free_memory(monkeypatch, free_gb, batch, room):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free_gb * 10**9, 80 * 10**9))
    for counter in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, counter, lambda _: 10**9)

    assert devices.batch_size(CUDA, 64 * 192 * 192) == batch
    assert devices.has_room(CUDA, 2 * 10**9) == room


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "cuda:99"])
def test_an_absent_device_is_named(name):
    with pytest.raises(InputError, match=name):
        devices.find_device(name)


def test_a_strangers_network_keeps_its_layout():
    network = devices.ready_for(CPU, nn.Sequential(nn.Conv3d(2, 3, 3)), FAST)
    assert network(torch.zeros(2, 2, 5, 5, 5)).is_contiguous()
