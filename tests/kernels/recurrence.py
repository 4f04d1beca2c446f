"""The selective scan as its definition reads, and inputs for it."""

import torch
from torch.nn import functional as F


def naive_scan(u, delta, a, b, c):
    state, outputs = 0, []
    for t in range(u.shape[1]):
        step = delta[:, t, :, None]
        state = (step * a).exp() * state + step * b[:, t, None] * u[:, t, :, None]
        outputs.append((state * c[:, t, None]).sum(-1))
    return torch.stack(outputs, dim=1)


def scan_inputs(tokens, *, batch=2, channels=3, state=4, step=0.1, dtype=torch.float64):
    torch.manual_seed(tokens)
    u, noise = torch.randn(2, batch, tokens, channels)
    b, c = torch.randn(batch, tokens, 2 * state).chunk(2, dim=-1)
    inputs = u, step * noise.exp(), -torch.randn(channels, state).exp(), b, c
    return [tensor.to(dtype).requires_grad_() for tensor in inputs]


def naive_gated_scan(u, step, a, b, c, d, gate):
    return (naive_scan(u, F.softplus(step), a, b, c) + d * u) * F.silu(gate)


def gated_inputs(tokens, *, level=-3.0, dtype=torch.float64, device="cpu", **sizes):
    """`level` is the mean step before its softplus. `b` and `c` are slices, as in the mixer."""
    u, _, a, b, c = scan_inputs(tokens, dtype=torch.float32, **sizes)
    step, gate = torch.randn(2, *u.shape)
    inputs = u, step + level, a, torch.cat([b[..., :1], b, c], -1), torch.randn(len(a)), gate
    u, step, a, joined, d, gate = (each.detach().to(device, dtype) for each in inputs)
    inputs = u, step, a, *joined[..., 1:].chunk(2, -1), d, gate
    return [tensor.requires_grad_() for tensor in inputs]


def output_and_gradients(function, inputs):
    output = function(*inputs)
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    weights = weights.bfloat16().to(output)  # The same numbers at every precision.
    return [output, *torch.autograd.grad((output * weights).sum(), inputs)]
