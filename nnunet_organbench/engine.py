"""Choosing between our fast code and nnU-Net's and torch's own.

The choice belongs to the machine, not to the model: both give the same results, so it is read from
the environment, and a checkpoint trained with either predicts with the other.
"""

import os

from nnunet_organbench.errors import InputError, unknown_choice

ENGINE = "ORGANBENCH_ENGINE"
DATA = "ORGANBENCH_DATA"
CHOICES = ("fast", "stock")
# The kinds of device on which the fast code has run and matched. Only there is it the default.
MATCHED_ON = ("cpu",)


def is_fast(device_type: str, variable: str = ENGINE) -> bool:
    """Tell whether to use our code on this kind of device.

    Args:
        variable: `ENGINE` decides for everything. `DATA` overrides it for training's data path.
    """
    for name in (variable, ENGINE):
        if choice := os.environ.get(name, "").strip().lower():
            if choice not in CHOICES:
                raise InputError(f"{name}: {unknown_choice('value', choice, CHOICES)}")
            return choice == "fast" and device_type in ("cpu", "cuda")
    return device_type in MATCHED_ON
