"""How each model stands against the one with the best mean."""

import numpy as np
import pandas as pd

from nnunet_organbench.stats.margins import Margins, margin_of
from nnunet_organbench.stats.runs import StandardError
from nnunet_organbench.stats.wilcoxon import ALPHA, holm

LEADER = "leader"
BEHIND = "behind"
NOT_SEPARABLE = "not separable"
AHEAD = "ahead case by case"  # a worse mean than the leader's, but the test favours it
NOT_TESTED = "not tested"
WITHIN = "within the margin"
NOT_WITHIN = "not shown within the margin"

_EVIDENCE = ["n", "win_rate", "mean_difference", "ci_low", "ci_high", "p_all_pairs", "tie_rate"]
_WORKING = ["p_one_sided", "standard_error", "degrees_of_freedom"]
_MARGIN = ["margin", "p_margin", "margin_verdict"]


def verdicts(summary: pd.DataFrame, pairs: pd.DataFrame, margins: Margins) -> pd.DataFrame:
    """Return the rows of `verdicts.csv`, best mean first within each organ and metric.

    Of models tied on the best mean, the leader is the first by name.
    """
    keys = ["metric", "organ"]
    table = summary[[*keys, "model", "mean", "rank"]].dropna(subset="mean")
    table = table.assign(group=table.groupby(keys, sort=False).ngroup())
    table = table.sort_values(["group", "rank", "model"])
    table["leader"] = table.groupby("group")["model"].transform("first")
    evidence = pairs.rename(columns={"reference": "leader", "challenger": "model"})
    table = table.merge(evidence, how="left", on=[*keys, "leader", "model"])
    table = table.astype(dict.fromkeys([*_EVIDENCE, *_WORKING], float) | {"n": "Int64"})
    best = table.groupby("group")["mean"].transform("first")
    leads = table["model"] == table["leader"]
    table["mean_difference"] = (best - table["mean"]).abs().mask(leads)
    table["verdict"] = np.select(
        [
            leads,
            table["p_all_pairs"].isna(),
            table["p_all_pairs"] >= ALPHA,
            table["p_one_sided"] < 0.5,
        ],
        [LEADER, NOT_TESTED, NOT_SEPARABLE, BEHIND],
        AHEAD,
    )
    table = _with_margins(table, margins)
    columns = [*keys, "model", "mean", "rank", "leader", "verdict", *_EVIDENCE, "test"]
    return table[[*columns, *_MARGIN]]


def _with_margins(table: pd.DataFrame, margins: Margins) -> pd.DataFrame:
    """Test one-sided that the gap is below the margin, Holm-corrected over the other models."""
    keys = zip(table["metric"], table["organ"], strict=True)
    margin = np.array([margin_of(margins, *key) for key in keys])
    error = StandardError(
        table["standard_error"].to_numpy(), table["degrees_of_freedom"].to_numpy()
    )
    p = pd.Series(error.p_greater(margin - table["mean_difference"].to_numpy()), table.index)
    p = p.groupby(table["group"]).transform(lambda each: holm(each.to_numpy())) if margins else p
    verdict = np.select(
        [table["verdict"] == LEADER, p.isna(), (p < ALPHA / 2) & (table["ci_high"] < margin)],
        [LEADER, NOT_TESTED, WITHIN],
        NOT_WITHIN,
    )
    return table.assign(
        margin=margin, p_margin=p, margin_verdict=pd.Series(verdict, table.index).where(margin > 0)
    )
