"""The fast engine's layers must give what the libraries' own do."""

import copy

import pytest
import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet, ResidualEncoderUNet
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

from nnunet_organbench.engine.parts import STOCK
from nnunet_organbench.networks import convolutions
from nnunet_organbench.networks.compiling import configure_compiling
from nnunet_organbench.networks.convolutions import PRODUCTS
from nnunet_organbench.networks.fast import Fast, offer
from nnunet_organbench.networks.fusion import chain
from nnunet_organbench.networks.mamba import MambaLayer
from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.networks.unet import BLOCK_STYLE
from nnunet_organbench.networks.unet_blocks import offer_to_stock
from tests.networks.small import FAST, SMALL_GEOMETRY, build_small, on, smallest_geometry

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def disturbed(network):
    """In float64, with no weight left at the zero or one that would hide its misuse."""
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.05 * torch.randn_like(weight)
    return network.to(DEVICE, torch.float64)


def trace(engine, network, image, call=nn.Module.__call__):
    """Outputs, gradients and buffers after a training step, then outputs in evaluation."""
    network = on(engine, copy.deepcopy(network))
    torch.manual_seed(0)  # for drop path
    outputs = call(network, image)
    sum(output.sin().mean() for output in outputs).backward()
    gradients = {name: weight.grad for name, weight in network.named_parameters()}
    with torch.inference_mode():
        return outputs, gradients, network.state_dict(), call(network.eval(), image)


def assert_engines_agree(network, shape, **options):
    network, image = disturbed(network), torch.randn(shape, dtype=torch.float64, device=DEVICE)
    fast, stock = (trace(e, network, image, **options) for e in (FAST, STOCK))
    torch.testing.assert_close(fast, stock, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_both_engines_give_the_same_outputs_gradients_and_running_statistics(key):
    geometry = smallest_geometry(key)
    shape = (1 if key == "swin_unetr" else 2, 2, *geometry.patch_size)
    assert_engines_agree(build_small(key, geometry), shape)


@pytest.mark.parametrize(
    ("window", "shape"), [(3, (32, 32, 64)), (7, (32, 32, 64)), (3, (64, 32, 32))]
)
def test_swins_padded_and_clipped_windows_and_other_patches(window, shape):
    network = build_small("swin_unetr", window_size=window, depths=[2, 2, 2, 2])
    assert_engines_agree(network.swinViT, (2, 2, *shape))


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
        nn.ConvTranspose3d(3, 4, 1, stride=(1, 2, 3), output_padding=(0, 1, 0)),
        nn.ConvTranspose3d(4, 4, 3, stride=2, padding=1, output_padding=1, groups=4),
        nn.Conv3d(4, 4, 3, padding=1, groups=4, padding_mode="reflect"),
        nn.Conv3d(4, 4, 3, padding=2, groups=4, dilation=2),
        nn.Conv3d(4, 4, 3, groups=4),
        nn.Conv3d(4, 4, (1, 3, 3), padding=(0, 1, 1), groups=4),
        nn.Conv3d(4, 4, 3, padding=1, groups=4, stride=(1, 2, 2)),
        nn.Conv3d(4, 8, 3, padding=1, groups=2),
        nn.Conv3d(3, 4, 2, stride=2, dilation=2),
        nn.Conv3d(3, 4, 3, padding="same"),
        nn.Conv3d(3, 4, 3, padding=1, padding_mode="circular"),
    ],
    ids=str,
)
def test_convolutions_with_channels_padded_as_on_a_gpu(layer, monkeypatch):
    monkeypatch.setitem(convolutions.FEWEST_CHANNELS, "cpu", 8)
    offer(layer, *PRODUCTS)
    assert_engines_agree(layer, (2, layer.in_channels, 5, 4, 6))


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
def test_a_chain_of_any_layers_that_plans_may_name(others):
    def chained(layers, x):
        return chain(x, layers) if isinstance(layers[0], convolutions.Convolution) else layers(x)

    layers = nn.Sequential(nn.Conv3d(2, 4, 3), *others)
    offer(layers, *PRODUCTS)
    assert_engines_agree(layers, (2, 2, 5, 4, 6), call=chained)


@pytest.mark.parametrize("kind", [PlainConvUNet, ResidualEncoderUNet])
def test_stock_nnunets_networks_take_the_fast_layers(kind):
    topology = {"n_stages": 3, "features_per_stage": [4, 4, 8], "kernel_sizes": 3}
    depths = {"n_conv_per_stage" if kind is PlainConvUNet else "n_blocks_per_stage": 2}
    style = {**BLOCK_STYLE, "num_classes": 3, "n_conv_per_stage_decoder": 1}
    network = kind(2, strides=[1, (1, 2, 2), 2], **topology, **depths, **style)
    names = list(network.state_dict())

    offer_to_stock(network)

    assert list(network.state_dict()) == names
    assert not on(FAST, network)(torch.zeros(1, 2, 8, 8, 8)).is_contiguous()
    assert_engines_agree(network, (2, 2, 4, 8, 12))


@pytest.mark.parametrize("key", ["segresnet", "attention_unet"])
def test_ddps_synchronised_norms_keep_their_activations(key):
    network = nn.SyncBatchNorm.convert_sync_batchnorm(build_small(key, smallest_geometry(key)))
    assert_engines_agree(network, (2, 2, 16, 16, 32))


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_the_stock_engine_runs_no_kernel_of_ours_and_the_fast_one_no_stock_norm(key):
    geometry = smallest_geometry(key)
    network = build_small(key, geometry).to(DEVICE)
    operators = {}
    for engine, parts in (("fast", FAST), ("stock", STOCK)):
        on(parts, network)
        with torch.no_grad(), torch.profiler.profile() as profile:
            network(torch.zeros(1, 2, *geometry.patch_size, device=DEVICE))
        operators[engine] = {event.name() for event in profile.profiler.kineto_results.events()}

    assert not operators["fast"] & {f"aten::{kind}_norm" for kind in ("batch", "group", "instance")}
    assert not any("organbench::" in name and "scan" not in name for name in operators["stock"])


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch")
@pytest.mark.parametrize("key", ARCHITECTURES)
def test_on_a_simulated_gpu_devices_and_dtypes_fit(key):
    network = build_small(key).eval()
    tensors = dict(network.named_parameters()) | dict(network.named_buffers())

    def run():
        with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
            weights = {n: torch.empty_like(t, device="cuda") for n, t in tensors.items()}
            image = torch.empty(1, 2, *SMALL_GEOMETRY.patch_size, device="cuda")
            torch.set_autocast_enabled("cuda", True)  # The context declines to, without a GPU.
            try:
                return torch.func.functional_call(network, weights, image)
            finally:
                torch.set_autocast_enabled("cuda", False)

    fast = run()
    on(STOCK, network)
    stock = run()

    assert [(y.shape, y.dtype) for y in fast] == [(y.shape, y.dtype) for y in stock]


@pytest.mark.parametrize(
    ("key", "engine"), [("attention_unet", FAST), ("segresnet", STOCK), ("umamba_bot", STOCK)]
)
def test_torch_compile_traces_one_graph(key, engine):
    torch.compiler.reset()
    geometry = smallest_geometry(key)
    network = on(engine, build_small(key, geometry)).eval().to(DEVICE)
    image = torch.randn(1, 2, *geometry.patch_size, device=DEVICE)

    with torch.no_grad():
        compiled = torch.compile(network, backend="eager", fullgraph=True)
        torch.testing.assert_close(compiled(image), network(image))


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_predictions_in_float32_are_as_near_to_float64_as_stocks(key):
    """Without gradients, the CPU takes its own kernels."""
    geometry = smallest_geometry(key)
    network = disturbed(build_small(key, geometry)).eval()
    image = torch.randn(1, 2, *geometry.patch_size, device=DEVICE)

    with torch.no_grad(), torch.backends.cudnn.flags(True, allow_tf32=False):
        exact = on(STOCK, network)(image.double())[0]
        ours, stock = ((on(e, network.float())(image)[0] - exact).norm() for e in (FAST, STOCK))

    assert ours <= 3 * stock + 1e-6 * exact.norm()


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_a_hook_on_any_layer_sees_what_it_sees_on_stock(key):
    geometry = smallest_geometry(key)
    network = disturbed(build_small(key, geometry)).eval()
    image = torch.randn(1, 2, *geometry.patch_size, dtype=torch.float64, device=DEVICE)
    # One layer of each kind, so that the fused code around the others still runs.
    kinds = {type(layer): layer for layer in on(STOCK, network).modules()}
    layers = [layer for layer in kinds.values() if not (layer._modules or "Dropout" in str(layer))]
    seen = {}

    def watch(layer, _, output):
        seen.setdefault(layer, []).append(output.clone())

    for layer in layers:
        layer.register_forward_hook(watch)
    with torch.no_grad():
        network(image)
        stock, seen = seen, {}
        on(FAST, network)(image)

    assert len(stock) >= 3
    for layer, outputs in stock.items():
        torch.testing.assert_close(seen[layer], outputs, rtol=1e-7, atol=1e-9)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("engine", [FAST, STOCK])
def test_layers_and_blocks_can_be_scripted(engine):
    block = on(engine, build_small("plain_unet")).encoder.stages[0].eval()
    image = torch.randn(1, 2, 4, 8, 8)

    for layer in (block[0].convs[0].conv, block):
        expected = layer(image)
        torch.testing.assert_close(torch.jit.script(layer)(image), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_on_the_stock_engine_no_layer_is_a_fast_one(key):
    network = build_small(key)
    assert any(isinstance(layer, Fast) for layer in network.modules())

    assert not any(isinstance(layer, Fast) for layer in on(STOCK, network).modules())


def test_compiling_keeps_float32_in_the_backward_pass_of_a_layer_that_asked_for_it():
    layer = MambaLayer(8, 4)
    x = torch.randn(1, 8, 2, 3, 4)

    def gradients(run):
        with torch.autocast("cpu", torch.bfloat16):
            y = run(x)
        return torch.autograd.grad(y.square().sum(), [*layer.parameters()])

    configure_compiling(1)
    compiled = gradients(torch.compile(layer, backend="aot_eager"))

    torch.testing.assert_close(compiled, gradients(layer), rtol=1e-4, atol=1e-9)
