"""Running a chain of layers, with each norm and what follows it as one kernel."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from nnunet_organbench.kernels.norm import norm_act
from nnunet_organbench.networks.convolutions import Convolution

# A layer, or a residual to add.
Link = Callable[[Tensor], Tensor] | Tensor


def chain(x: Tensor, *links: Link) -> Tensor:
    """Apply the links in turn.

    These fuse wherever they occur in this order: the bias of a convolution, a norm, a residual,
    and a ReLU, leaky or not. All but the norm are optional.
    """
    rest: list[Any] = list(_flattened(links))
    while rest:
        link, offset = rest.pop(0), None
        if isinstance(link, Convolution) and rest and _is_fusible(rest[0]):
            x, offset, link = link.convolve(x, None), link.bias, rest.pop(0)
        if _is_fusible(link):
            residual = rest.pop(0) if rest and isinstance(rest[0], Tensor) else None
            slope = 1.0
            if rest and type(rest[0]) in (nn.ReLU, nn.LeakyReLU):
                slope = getattr(rest.pop(0), "negative_slope", 0.0)
            x = normalise(link, x, offset, residual, slope)
        else:
            x = x + link if isinstance(link, Tensor) else link(x)
    return x


def _flattened(links: Iterable[Link]) -> Iterator[Link]:
    for link in links:
        if isinstance(link, nn.Sequential):
            yield from _flattened(link)
        elif not (isinstance(link, nn.Dropout) and link.p == 0):
            yield link


def _is_fusible(link: Any) -> bool:
    """Norms that DDP synchronises are not, nor running statistics under autograd."""
    if type(link) is nn.BatchNorm3d:
        usual = link.track_running_stats and link.momentum is not None
        return usual and (link.training or not torch.is_grad_enabled())
    return type(link) is nn.InstanceNorm3d and not link.track_running_stats


def normalise(
    norm: Any,
    x: Tensor,
    offset: Tensor | None = None,
    residual: Tensor | None = None,
    slope: float = 1.0,
) -> Tensor:
    """Return `leaky_relu(norm(x + offset) + residual, slope)`, for a norm of single channels."""
    by_batch = isinstance(norm, nn.BatchNorm3d)
    samples, channels = 1 if by_batch else len(x), x.shape[1]

    def rows(features: Tensor) -> Tensor:
        return features.to(x.dtype).movedim(1, -1).contiguous().view(samples, -1, channels)

    weight, bias = norm.weight, norm.bias
    if weight is None:
        weight = torch.ones(channels, device=x.device)
        bias = torch.zeros_like(weight)
    if offset is not None and torch.is_grad_enabled():
        bias = torch.add(bias, offset, alpha=0)  # Weight decay and DDP need its gradient, zero.
    fixed = None
    if by_batch and not norm.training:
        mean = norm.running_mean if offset is None else norm.running_mean - offset
        fixed = torch.stack((mean, norm.running_var)).view(2, 1, 1, channels)
    summand = None if residual is None else rows(residual)
    y, moments = norm_act(rows(x), weight, bias, summand, fixed, norm.eps, slope)
    if by_batch and norm.training:
        _track(norm, moments, offset, x.numel() // channels)
    return y.view(len(x), *x.shape[2:], channels).movedim(-1, 1)


@torch.no_grad()
def _track(norm: Any, moments: Tensor, offset: Tensor | None, count: int) -> None:
    mean, variance = moments.flatten(1)
    norm.running_mean.lerp_(mean if offset is None else mean + offset, norm.momentum)
    norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
    norm.num_batches_tracked.add_(1)
