"""Which cases meet a clinic's limits, and whether enough of them do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from nnunet_organbench.stats import missing
from nnunet_organbench.stats.cube import ScoreCube
from nnunet_organbench.stats.limits import DEFAULT, Limit, Limits

PASS, FAIL, NOT_CHECKED = "pass", "fail", "not checked"
MISSED, SPURIOUS = "missed", "spurious"
_FAILURE_COLUMNS = ["model", "case", "organ", "reason", "value", "min", "max"]
# Files store the voxel size in float32, so five voxels of 0.6 mm are a little over 3 mm.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Acceptance:
    """One cohort's scores, judged.

    Attributes:
        applied: The limits of each organ that has any.
        rates: The rows of `acceptance.csv`, one for each model and organ.
        failures: The rows of `failures.csv`, one for each limit that a case breaks. `reason` is
            the metric's column, "missed" or "spurious".
        unscored: The organs that have limits of their own, and no scores.
    """

    limits: Limits
    applied: Mapping[str, Sequence[Limit]]
    rates: pd.DataFrame
    failures: pd.DataFrame
    unscored: list[str]


def judge(cube: ScoreCube, limits: Limits) -> Acceptance:
    """Compare every case with its organ's limits.

    A case fails if it breaks a limit with any seed, or if the organ was missed. A case that lacks
    a limited value, such as a rating, can fail but cannot pass.
    """
    columns = dict.fromkeys(each.metric.column for o in cube.organs for each in limits.of(o))
    values = {column: cube.values(column) for column in columns}
    has = {column: ~np.isnan(array).all(axis=(0, 1, 2)) for column, array in values.items()}
    has_seed = (np.arange(cube.shape[1]) < cube.seeds[:, None])[..., None]
    invented = cube.spurious & cube.has_zero_dice()
    applied, rates, failures = {}, [], []
    for o, organ in enumerate(cube.organs):
        # A default that an organ has no scores for, such as lesion F1, is not meant for it.
        own = [
            limit
            for limit in limits.of(organ)
            if has[limit.metric.column][o] or limit.metric.column in limits.own(organ)
        ]
        if not (own and organ in cube.scored_organs):
            continue
        applied[organ] = own
        scores = np.stack([values[limit.metric.column][..., o] for limit in own])
        missed, known = cube.missed[..., o], ~np.isnan(scores)
        reasons = {MISSED: missed, SPURIOUS: invented[..., o] & ~known.any(axis=0)}
        for reason, flags in reasons.items():
            failures.append(_failures(cube, organ, flags, reason))
        failed = missed | reasons[SPURIOUS]
        for limit, score in zip(own, scores, strict=True):
            broken = (_excess(score, limit) > 0) & ~missed
            failures.append(_failures(cube, organ, broken, limit, score))
            failed = failed | broken
        lacks = has_seed & cube.in_reference[:, o] & ~known.all(axis=0)
        by_case = (flags.any(axis=1) for flags in (failed, lacks, known.any(axis=0)))
        rates.append(_rates(cube.models, organ, limits.pass_rate(organ), *by_case))
    used = {DEFAULT, *map(limits.table_of, applied), *map(limits.table_of, cube.scored_organs)}
    return Acceptance(
        limits,
        applied,
        pd.concat(rates or [_rates([], "", 1, *np.zeros((3, 0, 0), bool))], ignore_index=True),
        pd.concat(failures or [pd.DataFrame(columns=_FAILURE_COLUMNS)], ignore_index=True),
        [name for name in limits.tables if name not in used],
    )


def exact_interval(passed: np.ndarray, n: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Clopper-Pearson 95% interval of a share, or NaN where n is 0."""
    low = np.where(passed > 0, betaincinv(passed.clip(1), n - passed + 1, 0.025), 0)
    high = np.where(passed < n, betaincinv(passed + 1, (n - passed).clip(1), 0.975), 1)
    return np.where(n > 0, low, np.nan), np.where(n > 0, high, np.nan)


def _excess(scores: np.ndarray, limit: Limit) -> np.ndarray:
    """Return how far each score lies outside the limit, which is 0 or less if it is inside."""
    return np.asarray(np.maximum(limit.low - scores, scores - limit.high) - _ROUNDING * abs(scores))


def _failures(
    cube: ScoreCube,
    organ: str,
    flags: np.ndarray,
    reason: Limit | str,
    scores: np.ndarray | None = None,
) -> pd.DataFrame:
    """List the flagged cases, each with the score of its worst seed."""
    model, case = np.nonzero(flags.any(axis=1))
    value = low = high = np.full(len(model), np.nan)
    if isinstance(reason, Limit) and scores is not None:
        seed = np.where(flags, _excess(scores, reason), -np.inf).argmax(axis=1)[model, case]
        value = scores[model, seed, case]
        low, high = (low if np.isinf(end) else 0 * value + end for end in (reason.low, reason.high))
    name = reason if isinstance(reason, str) else reason.metric.column
    cells = [np.array(cube.models, object)[model], np.array(cube.cases, object)[case], organ, name]
    return pd.DataFrame(dict(zip(_FAILURE_COLUMNS, [*cells, value, low, high], strict=True)))


def _rates(
    models: list[str],
    organ: str,
    required: float,
    failed: np.ndarray,
    lacks: np.ndarray,
    known: np.ndarray,
) -> pd.DataFrame:
    """Count each model's cases, from flags of shape (models, cases)."""
    passed = (known & ~failed & ~lacks).sum(axis=1)
    n = passed + failed.sum(axis=1)
    rate, (low, high) = missing.ratio(passed, n), exact_interval(passed, n)
    verdict = np.select([n == 0, rate >= required - 1e-12], [NOT_CHECKED, PASS], FAIL)
    return pd.DataFrame(
        {"model": models, "organ": organ, "n": n, "passed": passed}
        | {"not_checked": (lacks & ~failed).sum(axis=1), "pass_rate": rate}
        | {"ci_low": low, "ci_high": high, "required": required, "verdict": verdict}
    )
