"""The long sequences of a file, as bytes in implicit VR.

pydicom writes the rest. It would make an object of every number and every item, which takes far
longer than finding the outlines. In implicit VR an element is its tag, its length and its value.
"""

import struct
from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset
from pydicom.tag import Tag


def element(keyword: str, value: bytes) -> bytes:
    """Encode a value of even length."""
    return _tag(keyword) + struct.pack("<I", len(value)) + value


def text(keyword: str, value: object) -> bytes:
    """Encode ASCII text, a whole number or a UID."""
    plain = str(value).encode()
    return element(keyword, plain + (b"\0" if keyword.endswith("UID") else b" ") * (len(plain) % 2))


def decimals(values: ArrayLike, places: int) -> str:
    """Word numbers as DICOM's decimal strings, which hold at most 16 characters."""
    rounded = (np.round(np.ravel(values), places) + 0.0).tolist()  # adding 0 turns -0 into 0
    return ("%.10g\\" * len(rounded) % tuple(rounded))[:-1]


def sequence(keyword: str, *contents: bytes) -> bytes:
    """Encode a sequence. The elements in each item must be in the order of their tags."""
    return element(keyword, _items(contents))


def add_sequence(dataset: Dataset, keyword: str, contents: Iterable[bytes]) -> None:
    """Give a data set an encoded sequence. It must then be written in implicit VR."""
    dataset.add_new(keyword, "OB", _items(contents))


def _items(contents: Iterable[bytes]) -> bytes:
    return b"".join(element("Item", content) for content in contents)


@cache
def _tag(keyword: str) -> bytes:
    tag = Tag(keyword)
    return struct.pack("<HH", tag.group, tag.element)
