"""A DICOM file's elements as raw bytes, decoded only when they are asked for.

pydicom opens the file. The sequences with an item for each contour or frame are split here, since
building pydicom's objects for them takes several times as long as all the rest of the reading.
"""

import mmap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from struct import Struct
from typing import Any

from pydicom.charset import decode_bytes
from pydicom.datadict import keyword_dict as TAGS
from pydicom.dataset import Dataset
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.filereader import read_partial
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from nnunet_organbench.io.readers.volume import reading

# Patient, series, position and pixel format all come before this tag.
_HEAD_END = 0x00290000
_HEAD: Any = [
    TAGS[keyword]
    for keyword in (
        *("ImageType", "SOPClassUID", "SOPInstanceUID", "Modality", "SeriesDescription"),
        *("ReferencedSeriesSequence", "PatientName", "PatientID", "PatientBirthDate"),
        *("SliceThickness", "SpacingBetweenSlices", "StudyInstanceUID", "SeriesInstanceUID"),
        *("ImagePositionPatient", "ImageOrientationPatient", "FrameOfReferenceUID"),
        *("SamplesPerPixel", "NumberOfFrames", "Rows", "Columns", "PixelSpacing", "BitsAllocated"),
        *("PixelPaddingValue", "RescaleIntercept", "RescaleSlope"),
    )
]
_ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
_UNDEFINED = 0xFFFFFFFF
_LONG = frozenset(vr.encode() for vr in EXPLICIT_VR_LENGTH_32)
_STRUCTS = {
    little: [Struct(order + form).unpack_from for form in ("HHL", "2sH", "L")]
    for little, order in ((True, "<"), (False, ">"))
}


class Item:
    """A data set, or an item of a sequence. An element that is absent reads as empty."""

    __slots__ = ("_implicit", "_little", "_values")

    def __init__(self, values: dict[int, Any], implicit: bool, little: bool) -> None:
        self._values, self._implicit, self._little = values, implicit, little

    def __contains__(self, keyword: str) -> bool:
        return TAGS[keyword] in self._values

    def raw(self, keyword: str) -> bytes:
        """Return an element as it is stored."""
        return self._values.get(TAGS[keyword]) or b""

    def text(self, keyword: str, encodings: Any = None) -> str:
        """Return a UID or a code, or with the file's `encodings` a text that people typed."""
        raw = self.raw(keyword).strip(b" \0")
        return decode_bytes(raw, encodings, {0x5E, 0x3D}) if encodings else raw.decode("latin-1")

    def numbers(self, keyword: str) -> tuple[float, ...]:
        """Return numbers that are stored as text."""
        raw = self.raw(keyword).strip(b" \0")
        return tuple(map(float, raw.split(b"\\"))) if raw else ()

    def number(self, keyword: str, default: float = 0) -> float:
        """Return the first of them."""
        return next(iter(self.numbers(keyword)), default)

    def short(self, keyword: str) -> int:
        """Return a number that is stored in two bytes."""
        return int.from_bytes(self.raw(keyword)[:2], "little" if self._little else "big")

    def items(self, *keywords: str) -> list["Item"]:
        """Return the items of a sequence, or of the sequences that lie within each other."""
        found = self._values.get(TAGS[keywords[0]]) or []
        if isinstance(found, bytes):
            found = _split_sequence(found, 0, len(found), self._implicit, self._little)[0]
        return [i for each in found for i in each.items(*keywords[1:])] if keywords[1:] else found


class File(Item):
    """The elements of a file's head and, if asked for, those that follow up to `last`."""

    __slots__ = ("encodings", "head", "path")

    def __init__(self, path: Path, last: str | None = None) -> None:
        with (
            path.open("rb", buffering=0) as opened,
            mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
        ):
            file: Any = mapped  # pydicom asks for its position all the time, and here that is free
            head = read_partial(file, _is_past_head, force=True, specific_tags=_HEAD)
            implicit, little = map(bool, head.original_encoding)
            values = {int(element.tag): element.value for element in head.values()}
            if last:
                inflated: Any = head.buffer if head.buffer is not file else None
                start = (inflated or file).tell()
                data = inflated.getvalue() if inflated else mapped
                values |= _split(data, start, len(data), implicit, little, TAGS[last])[0]
        super().__init__(values, implicit, little)
        encodings = head.original_character_set or "latin-1"
        self.encodings = [encodings] if isinstance(encodings, str) else encodings
        self.path: Path = path
        self.head: Dataset = head


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Turn whatever is raised about a damaged DICOM file into `InputError`."""
    with reading(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")  # its warnings quote paths and values
        try:
            yield
        except (
            *(InvalidDicomError, BytesLengthException),
            *(AttributeError, LookupError, TypeError),
        ) as error:
            raise ValueError("its DICOM elements are damaged or missing") from error


def _is_past_head(tag: int, vr: str | None, length: int) -> bool:
    return int.__ge__(tag, _HEAD_END)  # pydicom's own comparison of tags is slow


def _split(
    data: Any, at: int, end: int, implicit: bool, little: bool, last: int = _UNDEFINED
) -> tuple[dict[int, Any], int]:
    """Return the elements from `at` to the end of their item, and the position after them."""
    plain, explicit, long = _STRUCTS[little]
    values = {}
    while at < end:
        group, element, length = plain(data, at)
        if (tag := group << 16 | element) > last:
            break
        at += 8
        if tag == _ITEM_END:
            break
        # A sequence of unknown VR is implicit inside, and some writers switch without saying so.
        if not implicit and (code := data[at - 4 : at - 2]).isupper() and code.isalpha():
            vr, length = explicit(data, at - 4)
            if vr in _LONG:
                (length,), at = long(data, at), at + 4
        if length == _UNDEFINED:
            values[tag], at = _split_sequence(data, at, None, implicit, little)
        elif at + length > end:
            raise EOFError("it ends in the middle of an element")
        else:
            values[tag], at = data[at : at + length], at + length
    return values, at


def _split_sequence(
    data: Any, at: int, end: int | None, implicit: bool, little: bool
) -> tuple[list[Item], int]:
    plain, items = _STRUCTS[little][0], []
    while end is None or at < end:
        if at + 8 > len(data):
            raise EOFError("it ends in the middle of a sequence")
        group, element, length = plain(data, at)
        at += 8
        if (tag := group << 16 | element) == _SEQUENCE_END:
            break
        stop = len(data) if length == _UNDEFINED else at + length
        if tag != _ITEM or stop > len(data):
            raise EOFError("one of its sequences is damaged or cut short")
        values, at = _split(data, at, stop, implicit, little)
        items.append(Item(values, implicit, little))
    return items, at
