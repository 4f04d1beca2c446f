"""Everything in prediction that depends on the kind of device."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from nnunet_organbench.engine.parts import Engine
from nnunet_organbench.errors import InputError
from nnunet_organbench.networks.convolutions import Convolution
from nnunet_organbench.networks.fast import set_engine
from nnunet_organbench.networks.unet_blocks import offer_to_stock

# One patch's mirrorings.
LARGEST_BATCH = 8
# A first guess at a forward pass's memory. The batch is halved if that was too little.
_CUDA_BYTES_PER_VOXEL = 1000
# However large the card: two published patches fill it with work. So a whole-body scan stays within
# 12 GB, and a layer of up to 357 channels within the 2³¹ values that cuDNN can index.
_CUDA_BATCH_VOXELS = 6_000_000
# On the CPU, torch convolves a lone small patch by a slow path. Large ones gain nothing together.
_CPU_BATCH_VOXELS = 2**18


def find_device(name: str | torch.device | None) -> torch.device:
    """Return the device of this name, if this machine has one. None is the GPU, or else the CPU."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    present = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.mps.is_available()}
    kind, _, index = str(name).partition(":")
    if kind not in present or (index and not index.isdecimal()):
        raise InputError(f"{name!r} is no device. Give -device cuda, cpu or mps.")
    if not present[kind] or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise InputError(f"torch finds no device {name}. Check the driver, or add -device cpu.")
    if kind == "cuda":
        _require_kernels_for(int(index or 0))
    return torch.device(kind if not index else name)


def _require_kernels_for(card: int) -> None:
    """Torch reports a card as available even if it was built for newer ones only."""
    built = re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    major, minor = torch.cuda.get_device_capability(card)
    if built and 10 * major + minor < min(map(int, built)):
        raise InputError(
            f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(card)} "
            f"(compute capability {major}.{minor}). Install a build that has, such as the one for "
            "CUDA 12.6 from https://pytorch.org/get-started/locally/"
        )


def ready_for(device: torch.device, network: nn.Module, engine: Engine) -> nn.Module:
    """Return a copy of a network that is set up for prediction on `device`."""
    network = copy.deepcopy(network).eval().to(device)
    vars(network).pop("forward", None)  # in which it would choose an engine by itself
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    offer_to_stock(network)
    set_up(network, engine)
    return network


def set_up(network: nn.Module, engine: Engine) -> None:
    """Give a network its engine, with the weights in the order that its layers take."""
    set_engine(network, engine)
    for layer in network.modules():
        if isinstance(layer, nn.Conv3d | nn.ConvTranspose3d) and hasattr(layer, "_twins"):
            fast = isinstance(layer, Convolution)  # it would reorder them for every patch
            layout = torch.channels_last_3d if fast else torch.contiguous_format
            nn.utils.convert_conv3d_weight_memory_format(layer, layout)


@contextmanager
def running_on(device: torch.device) -> Iterator[None]:
    """Use float16 on CUDA, as nnU-Net does, and make the card current, where Triton launches."""
    if device.type == "cuda":
        with torch.cuda.device(device), torch.autocast("cuda"):
            yield
    else:
        yield


def batch_size(device: torch.device, patch_voxels: int) -> int:
    """Return a power of two, so that batches divide the mirrorings evenly."""
    voxels = _CPU_BATCH_VOXELS
    if device.type == "cuda":
        voxels = min(_CUDA_BATCH_VOXELS, free_bytes(device) // 2 // _CUDA_BYTES_PER_VOXEL)
    return min(LARGEST_BATCH, 1 << max(0, (voxels // patch_voxels).bit_length() - 1))


def has_room(device: torch.device, size_bytes: int) -> bool:
    """Tell whether sums of this size belong on the device. Half is left to the networks."""
    return device.type == "cuda" and size_bytes <= free_bytes(device) // 2


def free_bytes(device: torch.device) -> int:
    """Count what torch has cached as free. Giving it back would make the GPU wait."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached
