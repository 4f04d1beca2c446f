"""From measurements to the rows of `cases.csv` and `lesions.csv`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from nnunet_organbench.io.naming.named_cases import NamedCases
from nnunet_organbench.metrics.lesions import STATUSES
from nnunet_organbench.scoring.measurements import CaseMeasurements
from nnunet_organbench.scoring.rules import Rules
from nnunet_organbench.scoring.scores import LESION_COLUMNS


class Tables:
    """The tables of one run."""

    def __init__(
        self,
        truth: NamedCases,
        models: Mapping[str, NamedCases],
        cases: Sequence[str],
        measured: Mapping[tuple[str, str], CaseMeasurements],
        rules: Rules,
    ) -> None:
        self._truth, self._models, self._cases = truth, models, cases
        self._measured, self._rules = measured, rules

    def cases(self, organs: Sequence[str]) -> pd.DataFrame:
        """Return a row for each model, case and organ."""
        rows = [
            {"model": model, "fold": self._models[model].listed.folds.get(case), "case": case}
            | rules.row(organ, self._measured[model, case])
            for model, case, organ, rules in self._each(organs)
        ]
        columns = ["model", "fold", "case", *self._rules.columns]
        return pd.DataFrame(rows, columns=columns).astype({"fold": "Int64"})

    def lesions(self) -> pd.DataFrame | None:
        """Return a row for each true lesion and each false one, if lesions were counted."""
        if not self._rules.lesions:
            return None
        keys, parts = [], []
        for model, case, organ, rules in self._each(self._rules.lesions):
            measured = self._measured[model, case].organs[organ]
            if measured.lesions and rules.counts(measured):
                keys.append((model, case, organ))
                parts.append(measured.lesions)
        if not parts:
            return pd.DataFrame(columns=LESION_COLUMNS)
        counts = [len(part["status"]) for part in parts]
        table = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        table |= zip(LESION_COLUMNS, np.array(keys, object).repeat(counts, axis=0).T, strict=False)
        table["lesion"] = np.concatenate([np.arange(1, count + 1) for count in counts])
        table["status"] = np.array(STATUSES, object)[table["status"].astype(int)]
        own_ml = np.where(table["reference_ml"] > 0, table["reference_ml"], table["predicted_ml"])
        table["diameter_mm"] = np.cbrt(6000 / np.pi * own_ml)
        return pd.DataFrame(table, columns=LESION_COLUMNS)

    def _each(self, organs: Sequence[str]) -> Iterator[tuple[str, str, str, Rules]]:
        # An empty mask may mean "not labelled" where the reference has only part of an organ, or
        # where a clinic drew only what it needed.
        lenient, incomplete = replace(self._rules, spurious="exclude"), self._truth.incomplete
        for model in self._models:
            for case in self._cases:
                unsure = {*incomplete, *self._truth.undrawn.get(case, ())}
                for organ in organs:
                    yield model, case, organ, lenient if organ in unsure else self._rules
