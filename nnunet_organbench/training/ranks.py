"""What the ranks of `-num_gpus` say to each other between steps. Alone, there is nothing to say.

They talk over gloo. NCCL gives up after ten minutes, and one rank may check or predict for longer.
"""

from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch.distributed as dist

T = TypeVar("T")
PATIENCE = timedelta(days=2)


@cache
def _patient_group(_world: Any) -> Any:
    return dist.new_group(backend="gloo", timeout=PATIENCE)


def rank_count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def gather(value: T) -> list[T]:
    """Wait for all ranks, and return each one's value. Make the first call at about one time."""
    values = [value] * rank_count()
    if len(values) > 1:
        dist.all_gather_object(values, value, _patient_group(dist.group.WORLD))
    return values


def meet() -> None:
    """Wait for all ranks."""
    gather(None)
