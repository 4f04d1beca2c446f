"""The selective scan as its definition reads, and inputs for it."""

import torch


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


def output_and_gradients(scan, inputs):
    output = scan(*inputs)
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    return [output, *torch.autograd.grad((output * weights).sum(), inputs)]
