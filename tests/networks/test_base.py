"""What every network promises: its outputs, its precision and a gradient for every weight."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from nnunet_organbench.networks.base import SegmentationNetwork
from nnunet_organbench.networks.mamba import Mixer
from nnunet_organbench.networks.table import ARCHITECTURES, Architecture
from tests.networks.small import SMALL_GEOMETRY, build_small, random_image


class OneLayer(SegmentationNetwork):
    def __init__(self, geometry, options):
        super().__init__()
        self.conv = nn.Conv3d(geometry.input_channels, geometry.classes, 1)

    def outputs(self, x):
        return [self.conv(x)]


OWN = Architecture(key="own", label="Own", trainer="nnUNetTrainerOwn", network=OneLayer)


def record_dtypes(network, kind):
    """The output dtype of every call of a module of that kind, from now on."""
    dtypes = []
    for module in network.modules():
        if isinstance(module, kind):
            module.register_forward_hook(lambda _, __, output: dtypes.append(output.dtype))
    return dtypes


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_deep_supervision_alone_decides_what_is_returned(key):
    network, image = build_small(key), random_image()
    patch = SMALL_GEOMETRY.patch_size
    shapes = [
        (1, 3, *(edge * factor for edge, factor in zip(patch, scale, strict=True)))
        for scale in network.output_scales
    ]
    convolutions = record_dtypes(network, (nn.Conv3d, nn.ConvTranspose3d))

    with torch.no_grad():
        assert [output.shape for output in network.train()(image)] == shapes
        convolutions.clear()
        outputs = network.eval()(image)
        with_heads = len(convolutions)
        convolutions.clear()
        network.deep_supervision = False
        finest = network(image)

    assert [output.shape for output in outputs] == shapes
    assert torch.equal(finest, outputs[0])
    assert with_heads - len(convolutions) == len(shapes) - 1


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_exactly_the_trainable_weights_get_a_gradient(key):
    network = build_small(key)
    frozen = [weight for weight in network.parameters() if not weight.requires_grad]
    network.requires_grad_(True)

    sum(output.square().mean() for output in network(random_image())).backward()

    for name, weight in network.named_parameters():
        if any(weight is other for other in frozen):
            assert weight.grad is None or weight.grad.abs().max() < 1e-9, name
        else:
            assert weight.grad.isfinite().all(), name


@pytest.mark.parametrize(
    ("precision", "caller_casts", "computed", "returned"),
    [
        ("mixed", False, torch.float32, torch.float32),
        ("mixed", True, torch.float16, torch.float16),
        ("fp32", True, torch.float32, torch.float32),
        ("bf16", False, torch.bfloat16, torch.float32),
        ("bf16", True, torch.bfloat16, torch.float32),
    ],
)
def test_precision_holds_inside_the_callers_autocast(precision, caller_casts, computed, returned):
    network = OWN.build(SMALL_GEOMETRY, OWN.options(), precision)
    dtypes = record_dtypes(network, nn.Conv3d)

    with torch.autocast("cpu", torch.float16, enabled=caller_casts):
        [output] = network(torch.ones(1, 2, 2, 2, 2))

    assert (dtypes, output.dtype) == ([computed], returned)


def test_only_the_umambas_leave_mixed_precision():
    precisions = {key: build_small(key).precision for key in ARCHITECTURES}

    assert precisions == {key: "fp32" if "mamba" in key else "mixed" for key in ARCHITECTURES}


def test_mamba_layers_stay_in_float32_under_bf16():
    network = build_small("umamba_bot", precision="bf16")
    mixers, convolutions = record_dtypes(network, Mixer), record_dtypes(network, nn.Conv3d)

    with torch.no_grad():
        network(torch.randn(1, 2, 8, 8, 8))

    assert (set(mixers), set(convolutions)) == ({torch.float32}, {torch.bfloat16})


def test_a_bare_tensor_from_outputs_is_refused():
    class Forgetful(SegmentationNetwork):
        def outputs(self, x):
            return x

    with pytest.raises(TypeError, match=r"Forgetful\.outputs must return a list"):
        Forgetful()(torch.ones(2, 1, 2, 2, 2))


@pytest.mark.parametrize("key", ["nnformer", "umamba_bot", "umamba_enc"])
@pytest.mark.parametrize("batch", [1, 2])
def test_gradients_match_finite_differences_through_layout_changes(key, batch):
    geometry = replace(
        SMALL_GEOMETRY, patch_size=(16, 32, 32) if key == "nnformer" else (8, 16, 16)
    )
    network = build_small(key, geometry).double().eval()
    image, direction = torch.randn(2, batch, 2, *geometry.patch_size, dtype=torch.float64)
    step = 1e-9

    def loss(x):
        return sum(output.sin().mean() for output in network(x))

    [gradient] = torch.autograd.grad(loss(image.requires_grad_()), image)

    with torch.no_grad():
        slope = (loss(image + step * direction) - loss(image - step * direction)) / (2 * step)
    assert (gradient * direction).sum().item() == pytest.approx(slope.item(), rel=1e-3)
