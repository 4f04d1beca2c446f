"""The fast engine's layers must give what the libraries' own do."""

import copy

import pytest
import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet, ResidualEncoderUNet
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

from nnunet_organbench.engine import ENGINE, MATCHED_ON
from nnunet_organbench.networks import convolutions
from nnunet_organbench.networks.convolutions import CONVOLUTIONS
from nnunet_organbench.networks.fast import accelerate, runs_fast
from nnunet_organbench.networks.fusion import chain
from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.networks.unet import BLOCK_STYLE
from nnunet_organbench.networks.unet_blocks import accelerate_stock
from tests.networks.small import SMALL_GEOMETRY, build_small, smallest_geometry

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def disturbed(network):
    """In float64, with no weight left at the zero or one that would hide its misuse."""
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.05 * torch.randn_like(weight)
    return network.to(DEVICE, torch.float64)


def trace(engine, network, image, monkeypatch, call=nn.Module.__call__):
    """Outputs, gradients and buffers after a training step, then outputs in evaluation."""
    monkeypatch.setenv(ENGINE, engine)
    network = copy.deepcopy(network)
    torch.manual_seed(0)  # for drop path
    outputs = call(network, image)
    sum(output.sin().mean() for output in outputs).backward()
    gradients = {name: weight.grad for name, weight in network.named_parameters()}
    with torch.inference_mode():
        return outputs, gradients, network.state_dict(), call(network.eval(), image)


def assert_engines_agree(network, shape, monkeypatch, **options):
    network, image = disturbed(network), torch.randn(shape, dtype=torch.float64, device=DEVICE)
    fast, stock = (trace(e, network, image, monkeypatch, **options) for e in ("fast", "stock"))
    torch.testing.assert_close(fast, stock, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_both_engines_give_the_same_outputs_gradients_and_running_statistics(key, monkeypatch):
    geometry = smallest_geometry(key)
    shape = (1 if key == "swin_unetr" else 2, 2, *geometry.patch_size)
    assert_engines_agree(build_small(key, geometry), shape, monkeypatch)


@pytest.mark.parametrize(
    ("window", "shape"), [(3, (32, 32, 64)), (7, (32, 32, 64)), (3, (64, 32, 32))]
)
def test_swins_padded_and_clipped_windows_and_other_patches(window, shape, monkeypatch):
    network = build_small("swin_unetr", window_size=window, depths=[2, 2, 2, 2])
    assert_engines_agree(network.swinViT, (2, 2, *shape), monkeypatch)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv3d(1, 4, (1, 3, 3), padding=(0, 1, 1)),
        nn.Conv3d(3, 4, 3, stride=2, padding=1, bias=False),
        nn.Conv3d(3, 4, (1, 2, 3), stride=(1, 2, 3)),
        nn.Conv3d(3, 4, 3, stride=3),  # leaves a remainder
        nn.Conv3d(3, 4, 1, stride=2),
        nn.ConvTranspose3d(3, 4, (1, 2, 3), stride=(1, 2, 3)),
        nn.ConvTranspose3d(3, 4, 2, stride=2, output_padding=1),
        nn.ConvTranspose3d(3, 4, 3, stride=2, padding=1, output_padding=1),
    ],
    ids=str,
)
def test_convolutions_with_channels_padded_as_on_a_gpu(layer, monkeypatch):
    monkeypatch.setitem(convolutions.FEWEST_CHANNELS, "cpu", 8)
    accelerate(layer, *CONVOLUTIONS)
    assert_engines_agree(layer, (2, layer.in_channels, 5, 4, 6), monkeypatch)


@pytest.mark.parametrize(
    "others",
    [
        [nn.LeakyReLU(0.2), nn.InstanceNorm3d(4)],
        [nn.Dropout3d(0.5), nn.BatchNorm3d(4), nn.ReLU()],
        [nn.BatchNorm3d(4, momentum=None), nn.ReLU()],
        [nn.BatchNorm3d(4, track_running_stats=False)],
        [nn.BatchNorm3d(4, affine=False), nn.GELU()],
        [nn.InstanceNorm3d(4, track_running_stats=True), nn.ReLU()],
        [nn.GroupNorm(2, 4), nn.ReLU()],
    ],
)
def test_a_chain_of_any_layers_that_plans_may_name(others, monkeypatch):
    layers = nn.Sequential(nn.Conv3d(2, 4, 3), *others)
    accelerate(layers, *CONVOLUTIONS)
    assert_engines_agree(layers, (2, 2, 5, 4, 6), monkeypatch, call=lambda net, x: chain(x, net))


@pytest.mark.parametrize("kind", [PlainConvUNet, ResidualEncoderUNet])
def test_stock_nnunets_networks_take_the_fast_layers(kind, monkeypatch):
    topology = {"n_stages": 3, "features_per_stage": [4, 4, 8], "kernel_sizes": 3}
    depths = {"n_conv_per_stage" if kind is PlainConvUNet else "n_blocks_per_stage": 2}
    style = {**BLOCK_STYLE, "num_classes": 3, "n_conv_per_stage_decoder": 1}
    network = kind(2, strides=[1, (1, 2, 2), 2], **topology, **depths, **style)
    names = list(network.state_dict())

    accelerate_stock(network)

    assert list(network.state_dict()) == names
    assert not network(torch.zeros(1, 2, 8, 8, 8)).is_contiguous()
    assert_engines_agree(network, (2, 2, 4, 8, 12), monkeypatch)


@pytest.mark.parametrize("key", ["segresnet", "attention_unet"])
def test_ddps_synchronised_norms_keep_their_activations(key, monkeypatch):
    network = nn.SyncBatchNorm.convert_sync_batchnorm(build_small(key, smallest_geometry(key)))
    assert_engines_agree(network, (2, 2, 16, 16, 32), monkeypatch)


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_the_stock_engine_runs_no_kernel_of_ours_and_the_fast_one_no_stock_norm(key, monkeypatch):
    geometry = smallest_geometry(key)
    network = build_small(key, geometry).to(DEVICE)
    operators = {}
    for engine in ("fast", "stock"):
        monkeypatch.setenv(ENGINE, engine)
        with torch.no_grad(), torch.profiler.profile() as profile:
            network(torch.zeros(1, 2, *geometry.patch_size, device=DEVICE))
        operators[engine] = {event.name() for event in profile.profiler.kineto_results.events()}

    assert not operators["fast"] & {f"aten::{kind}_norm" for kind in ("batch", "group", "instance")}
    assert not any("organbench::" in name and "scan" not in name for name in operators["stock"])


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch")
@pytest.mark.parametrize("key", ARCHITECTURES)
def test_on_a_simulated_gpu_devices_and_dtypes_fit_and_stock_is_the_default(key, monkeypatch):
    network = build_small(key).eval()
    tensors = dict(network.named_parameters()) | dict(network.named_buffers())

    def run():
        with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
            weights = {n: torch.empty_like(t, device="cuda") for n, t in tensors.items()}
            image = torch.empty(1, 2, *SMALL_GEOMETRY.patch_size, device="cuda")
            torch.set_autocast_enabled("cuda", True)  # The context declines to, without a GPU.
            try:
                return runs_fast(image), torch.func.functional_call(network, weights, image)
            finally:
                torch.set_autocast_enabled("cuda", False)

    monkeypatch.delenv(ENGINE, raising=False)
    by_default, stock = run()
    monkeypatch.setenv(ENGINE, "fast")
    on_request, fast = run()

    assert (by_default, on_request) == ("cuda" in MATCHED_ON, True)
    assert [(y.shape, y.dtype) for y in fast] == [(y.shape, y.dtype) for y in stock]


@pytest.mark.parametrize(
    ("key", "engine"), [("attention_unet", "fast"), ("segresnet", "stock"), ("umamba_bot", "stock")]
)
def test_torch_compile_traces_one_graph(key, engine, monkeypatch):
    monkeypatch.setenv(ENGINE, engine)
    torch.compiler.reset()
    geometry = smallest_geometry(key)
    network = build_small(key, geometry).eval().to(DEVICE)
    image = torch.randn(1, 2, *geometry.patch_size, device=DEVICE)

    with torch.no_grad():
        compiled = torch.compile(network, backend="eager", fullgraph=True)
        torch.testing.assert_close(compiled(image), network(image))
