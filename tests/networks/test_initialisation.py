"""Initial weights and drop path, which stored outputs cannot check."""

from math import log, sqrt

import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn import functional as F

from nnunet_organbench.networks.mamba import Mixer
from nnunet_organbench.networks.window_attention import Block, cubes
from tests.networks.small import build_small


def follows(values, distribution):
    return stats.kstest(values.detach().flatten().numpy(), distribution.cdf).pvalue > 1e-3


def modules_of(network, kind):
    return {name: module for name, module in network.named_modules() if isinstance(module, kind)}


@pytest.mark.parametrize("key", ["plain_unet", "resenc_m", "umamba_bot", "umamba_enc"])
def test_unet_convolutions_are_kaiming_normal_without_bias(key):
    convolutions = modules_of(build_small(key), nn.Conv3d).values()

    scaled = [conv.weight.flatten() * sqrt(conv.weight[0].numel() / 2) for conv in convolutions]
    assert follows(torch.cat(scaled), stats.norm())
    assert not any(conv.bias.any() for conv in convolutions if conv.bias is not None)


@pytest.mark.parametrize("key", ["plain_unet", "resenc_m", "umamba_bot", "umamba_enc"])
def test_only_resenc_starts_with_its_residual_branches_off(key):
    for name, norm in modules_of(build_small(key), nn.InstanceNorm3d).items():
        is_off = key == "resenc_m" and name.endswith("conv2.norm")
        assert (norm.weight == (0 if is_off else 1)).all(), name


def test_mixer_starts_as_mamba_does():
    network = build_small("umamba_bot", base_features=12, max_features=96, d_state=16)
    [mixer] = modules_of(network, Mixer).values()
    bound = 1 / sqrt(96 / 16)

    torch.testing.assert_close(mixer.A_log.exp(), torch.arange(1.0, 17).expand(192, 16))
    assert (mixer.D == 1).all()
    assert follows(mixer.dt_proj.weight, stats.uniform(-bound, 2 * bound))
    assert follows(F.softplus(mixer.dt_proj.bias).log(), stats.uniform(log(0.001), log(100)))
    assert follows(mixer.conv1d.weight, stats.uniform(-0.5, 1))


def test_nnformer_bias_tables_are_normal():
    weights = build_small("nnformer").named_parameters()

    tables = [weight.flatten() for name, weight in weights if name.endswith("bias_table")]
    assert follows(torch.cat(tables), stats.norm(0, 0.02))


def test_nnformer_drop_path_rises_along_encoder_and_decoder():
    blocks = modules_of(build_small("nnformer"), Block).values()

    rates = [block.drop_path.drop_prob for block in blocks]
    assert rates == pytest.approx([i / 35 for i in range(8)] + [0.16, 0.2, 0.08, 0.12, 0, 0.04])


@torch.no_grad()
def test_drop_path_drops_each_branch_of_each_sample_on_its_own():
    torch.manual_seed(0)
    block = Block(2, 1, cubes((2, 2, 2), 2, shifted=False), drop_path=0.25)
    # Each branch now adds 1 to a channel of its own.
    for layer, bias in ((block.attn.proj, [1, 0]), (block.mlp.fc2, [0, 1])):
        layer.weight.zero_()
        layer.bias.copy_(torch.tensor(bias))
    zeros = torch.zeros(4000, 2, 2, 2, 2)

    added = block(zeros).flatten(1, 3)

    assert (added == added[:, :1]).all()
    assert added.unique().tolist() == pytest.approx([0, 4 / 3])
    dropped = (added[:, 0] == 0).float()
    assert dropped.mean(0).tolist() == pytest.approx([0.25, 0.25], abs=0.03)
    assert dropped.prod(1).mean().item() == pytest.approx(0.25**2, abs=0.02)
    assert (block.eval()(zeros) == 1).all()
