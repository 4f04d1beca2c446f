"""What other tools write where a mask is empty, turned into what our tables have there."""

import numpy as np
import pandas as pd

from nnunet_organbench.analysis.saved.headers import is_distance, is_share
from nnunet_organbench.analysis.saved.part import SIZES, STATUSES
from nnunet_organbench.wording import count, listing

_FLATTERS = "If they are missed organs, the means flatter the models that missed them."


def settle_empty_masks(table: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Fill in the status, empty the scores that are none, and return the findings and notes."""
    distances = [column for column in table if is_distance(column)]
    scores = [*distances, *(column for column in table if is_share(column))]
    stated = table["status"].notna() if "status" in table else pd.Series(False, table.index)
    _add_status(table)
    findings, notes = [], []

    def blank(rows: pd.Series, columns: list[str]) -> str:
        table.loc[rows, columns] = np.nan
        return listing(table.loc[rows, "model"].unique(), 5)

    absent = table["status"].eq("absent") if "status" in table else stated.copy()
    if "dice" in table:  # pymia's 0/0
        absent |= (table["dice"] == 1) & np.isinf(table[distances]).any(axis=1)
    if (rows := absent & ~stated).any() and (
        rows := rows & table[scores].notna().any(axis=1)
    ).any():
        notes.append(
            f"Left out {count(rows.sum(), 'row')} of scores for an organ that is in neither the "
            f"reference nor the prediction, from {blank(rows, scores)}."
        )
    for column in table.select_dtypes(float).columns:
        if (rows := np.isinf(table[column])).any():
            findings.append(
                f"The scores of {blank(rows, [column])} have {count(rows.sum(), 'infinite value')} "
                f"of {column}, read as empty. {_FLATTERS}"
            )
    apart = (table.filter(["dice", "iou"]) == 0).any(axis=1)
    if "status" in table:
        apart = (apart & ~(stated & table["status"].eq("found"))) | table["status"].eq("missed")
    for column in distances:
        if (rows := apart & (table[column] == 0)).any():
            findings.append(
                f"The scores of {blank(rows, [column])} have {count(rows.sum(), 'row')} with no "
                f"overlap and yet a perfect {column} of 0, read as empty. {_FLATTERS}"
            )
    if "status" in table and table["status"].isna().any():
        findings.append("Only some tables have a status, so only their missed organs are counted.")
    return findings, notes


def _add_status(table: pd.DataFrame) -> None:
    for reference, predicted in (SIZES, ("reference_ml", "predicted_ml")):
        if reference in table and predicted in table:
            unknown = table[reference].notna() & table[predicted].notna()
            if "status" in table:
                unknown &= table["status"].isna()
            if unknown.any():
                codes = 2 * (table[reference] == 0) + (table[predicted] == 0)
                status = pd.Series(np.array(STATUSES, object)[codes], table.index).where(unknown)
                table["status"] = status.where(unknown, table.get("status"))
    for column in table.columns.intersection(SIZES):
        del table[column]
