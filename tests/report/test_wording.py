import numpy as np
import pytest

from nnunet_organbench.metrics.catalog import METRICS
from nnunet_organbench.report.parts import p_value
from nnunet_organbench.stats.rankings import moved


@pytest.mark.parametrize(
    ("p", "text"),
    [(0.00586, "0.006"), (0.04996, "0.04996"), (0.0098, "0.0098"), (0.05, "0.050"), (np.nan, "–")],
)
def test_a_p_value_is_rounded_but_never_across_a_threshold(p, text):
    assert p_value(p) == text


def test_an_organ_that_every_model_missed_has_no_change_of_leader():
    diagonal = np.array([[400.0, 400.0], [400.0, 9.0]])
    left_out = np.array([[np.nan, 3.0], [np.nan, 9.0]])

    assert moved({"a": diagonal, "b": left_out}, METRICS["hd95_mm"])[1].tolist() == [False, True]
