"""Setting up `torch.compile` for nnU-Net's training step."""


def configure_compiling(cores: int) -> None:
    """Call this before a compiled network first runs."""
    from torch._functorch import config as autograd
    from torch._inductor import config as inductor

    # The step's backward pass runs outside autocast. Traced inside, as is torch's default, it would
    # take float16 even in the layers that have asked for float32.
    autograd.backward_pass_autocast = "off"
    inductor.compile_threads = min(cores, inductor.compile_threads or cores)
    inductor.fallback_random = True  # Drop path then draws what it draws without compiling.
