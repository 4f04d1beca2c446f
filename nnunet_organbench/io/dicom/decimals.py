"""Reading the millions of numbers in a structure set, which take NumPy as long as all the rest."""

from collections.abc import Sequence

import numpy as np

from nnunet_organbench.compiled import kernel

_SEPARATOR, _MINUS, _POINT, _ZERO = b"\\-.0"
# A whole number of so many digits is exact in 64 bits. DICOM allows 16 characters.
_DIGITS = 18
_POWERS = 10.0 ** np.arange(_DIGITS + 1)


def read_decimals(texts: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Return all the numbers in these lists, and how many each list has."""
    joined = b"\\".join([*texts, b""])
    data = np.frombuffer(joined, np.uint8)
    ends = np.flatnonzero(data == _SEPARATOR)
    values = _plain(data, ends)
    for index in np.flatnonzero(np.isnan(values)).tolist():
        values[index] = float(joined[ends[index - 1] + 1 if index else 0 : ends[index]])
    stops = np.searchsorted(ends, np.cumsum([len(text) + 1 for text in texts]))
    return values, np.diff(stops, prepend=0)


@kernel
def _plain(data: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Read each number that has only a minus, digits and a point. The others are NaN."""
    values, start = np.full(len(ends), np.nan), 0
    for index, end in enumerate(ends):
        is_negative = data[start] == _MINUS
        whole, digits, point = np.int64(0), 0, -1
        for code in data[start + is_negative : end]:
            if _ZERO <= code <= _ZERO + 9:
                whole, digits = 10 * whole + np.int64(code) - _ZERO, digits + 1
            elif code == _POINT and point < 0:
                point = digits
            else:
                digits = 0
                break
        if 0 < digits <= _DIGITS:
            size = whole / _POWERS[0 if point < 0 else digits - point]
            values[index] = -size if is_negative else size
        start = end + 1
    return values
