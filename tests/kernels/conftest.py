import pytest
import torch


@pytest.fixture
def device(monkeypatch):
    """Where Triton kernels run: a GPU, or else the CPU under the interpreter. See `harness`."""
    pytest.importorskip("triton")
    from tests.kernels.harness import interpreted

    if torch.cuda.is_available():
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)  # Stock at full float32.
        yield torch.device("cuda")
    else:
        with interpreted():
            yield torch.device("cpu")
