"""Numbers and blanks as people type them in a table's cells."""

import math
import re
from contextlib import suppress

# What a spreadsheet shows for a formula that failed, such as #DIV/0!, #NAME? or Err:502.
_FORMULA_ERROR = re.compile(r"#[\w/]+[!?]|Err:\d+")
_NO_VALUE = {"", "na", "n/a", "n.a.", "#n/a", "nan", "<na>", "null", "none", "-", "--", "–", "—"}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’ ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_DECIMAL_OR_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")


def is_empty(cell: str) -> bool:
    """Whether a cell is blank, a failed formula, or one of the usual words for "no value"."""
    return cell.strip().casefold() in _NO_VALUE or bool(_FORMULA_ERROR.fullmatch(cell.strip()))


def typed_number(cell: str) -> float | None:
    """Read a number as people type it. An empty cell is NaN, and other text None."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        if is_empty(cell):
            return math.nan
    text = " ".join(cell.replace("−", "-").split())
    if text.endswith("%"):
        text = text[:-1].strip() + "e-2"
    elif match := _GROUPED.fullmatch(text):
        text = text.replace(match[1], "")
    with suppress(ValueError):
        return float(text.replace(",", "."))
    return None


def decimal_mark(cell: str) -> tuple[str, bool]:
    """Return the decimal mark that a number has or implies, and whether that is sure."""
    if match := _DECIMAL_OR_THOUSANDS.fullmatch(cell.strip()):
        return match[1], False
    if (match := _GROUPED.fullmatch(cell.strip())) and match[1] in ".,":
        return ".,".replace(match[1], ""), True
    return "," if "," in cell else "." if "." in cell else "", True
