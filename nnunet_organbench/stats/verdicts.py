"""How each model stands against the one with the best mean, by the all-pairs test alone."""

import numpy as np
import pandas as pd

from nnunet_organbench.stats.wilcoxon import ALPHA

LEADER = "leader"
BEHIND = "behind"
NOT_SEPARABLE = "not separable"
AHEAD = "ahead case by case"  # a worse mean than the leader's, but the test favours it
NOT_TESTED = "not tested"

_EVIDENCE = ["n", "win_rate", "mean_difference", "ci_low", "ci_high", "p_all_pairs"]


def verdicts(summary: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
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
    table = table.astype(dict.fromkeys([*_EVIDENCE, "p_one_sided"], float) | {"n": "Int64"})
    table["verdict"] = np.select(
        [
            table["model"] == table["leader"],
            table["p_all_pairs"].isna(),
            table["p_all_pairs"] >= ALPHA,
            table["p_one_sided"] < 0.5,
        ],
        [LEADER, NOT_TESTED, NOT_SEPARABLE, BEHIND],
        AHEAD,
    )
    return table[[*keys, "model", "mean", "rank", "leader", "verdict", *_EVIDENCE]]
