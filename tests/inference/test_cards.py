"""What depends on the card, with its properties made up."""

import numpy as np
import pytest
import torch

from nnunet_organbench import InputError
from nnunet_organbench.inference import stock
from nnunet_organbench.inference.devices import find_device
from nnunet_organbench.inference.model import untrained_model
from nnunet_organbench.training.watch import safer_precisions


def pretend(monkeypatch, **answers):
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)


def test_a_card_older_than_torchs_build_is_named(monkeypatch):
    built = ["sm_75", "sm_80", "sm_100", "compute_120"]
    pretend(monkeypatch, is_available=True, device_count=1, get_arch_list=built)
    pretend(monkeypatch, get_device_name="Tesla V100", get_device_capability=(7, 0))

    with pytest.raises(InputError, match=r"no code for the Tesla V100 .*7\.0.*CUDA 12\.6"):
        find_device("cuda")
    pretend(monkeypatch, get_device_capability=(8, 9))
    assert find_device("cuda") == torch.device("cuda")


@pytest.mark.parametrize(("native", "advice"), [(True, '"bf16" or "fp32"'), (False, '"fp32"')])
def test_bfloat16_is_advised_only_where_it_is_native(monkeypatch, native, advice):
    pretend(monkeypatch, is_bf16_supported=native)

    assert safer_precisions(torch.device("cuda")) == advice


@pytest.mark.parametrize(("free_gb", "on_device"), [(12, False), (16, True)])
def test_nnunets_window_starts_in_ram_if_its_last_step_would_not_fit(
    monkeypatch, free_gb, on_device
):
    monkeypatch.setattr(stock, "free_bytes", lambda _: free_gb * 1e9)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    model = untrained_model(torch.nn.Identity(), (8, 8, 8), 16)
    window = stock.StockWindow(model, torch.device("cuda"), step=0.5, sum_on_device=True)
    image = np.broadcast_to(np.float32(0), (1, 500, 512, 512))  # 4.2 GB of logits

    assert window._sized_for(image).perform_everything_on_device == on_device
