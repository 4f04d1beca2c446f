"""Scoring the folders of the `study` fixture, and others beside them."""

import pandas as pd

from nnunet_organbench.scoring.folders import score_folders
from tests.io.samples import LABELS

SHIFTS = dict(zip("abc", range(3), strict=True))


def score(study, model="other", **options):
    return score_folders(study / "truth", {"net": study / model}, **{"labels": LABELS, **options})


def assert_same_as_net(study, model="other", **options):
    pd.testing.assert_frame_equal(score(study, model, **options).cases, score(study, "net").cases)


def statuses(scores):
    return dict(zip(scores.cases.organ, scores.cases.status, strict=True))
