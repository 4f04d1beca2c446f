"""The network that nnU-Net's own predictor builds chooses its engine by itself."""

import copy

import pytest
import torch

from nnunet_organbench.engine import choice
from nnunet_organbench.engine.checker import Checker
from nnunet_organbench.engine.trials import Verdict
from nnunet_organbench.networks.fast import Fast
from tests.tiny import make_trainer


@pytest.fixture
def network(planned):
    trainer = make_trainer()
    plans = trainer.plans_manager, trainer.configuration_manager
    return trainer.build_network_architecture(*plans, 1, 3, enable_deep_supervision=False).eval()


def is_fast(network):
    return any(isinstance(layer, Fast) for layer in network.modules())


def test_it_checks_once_the_work_is_worth_it(network, monkeypatch, tmp_path, capsys):
    image, asked = torch.randn(1, 1, 16, 24, 32), []
    monkeypatch.delenv(choice.ENGINE)
    monkeypatch.setenv("ORGANBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(choice.WORTH_A_CHECK, "cpu", 2.5 * image.numel())
    monkeypatch.setattr(Checker, "_ask", lambda _, trial: asked.append(str(trial)) or Verdict())

    with torch.inference_mode():
        outputs, states = zip(*((network(image), is_fast(network)) for _ in range(4)), strict=True)

    assert states == (False, False, True, True)
    assert asked == ["layers in prediction"]
    assert "layers on (passed the check)" in capsys.readouterr().err
    torch.testing.assert_close(outputs[3], outputs[0], atol=1e-4, rtol=1e-4)


def test_gradients_take_stock_layers_and_copies_their_own_weights(network):
    image = torch.randn(1, 1, 16, 24, 32)
    with torch.inference_mode():
        expected = network(image)
    assert is_fast(network)

    network(image).sum().backward()
    assert not is_fast(network)

    twin = copy.deepcopy(network)
    with torch.no_grad():
        network.load_state_dict({name: 0 * x for name, x in network.state_dict().items()})
        torch.testing.assert_close(
            torch.compile(twin, backend="eager")(image), expected, atol=1e-4, rtol=1e-4
        )
    assert is_fast(twin) and not is_fast(network)
