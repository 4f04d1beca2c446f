"""Whose a DICOM file is, and the neutral names that stand in for that."""

import re
from dataclasses import dataclass
from functools import cached_property

from nnunet_organbench.files import digest
from nnunet_organbench.io.dicom.elements import File
from nnunet_organbench.io.labels import is_anatomical, is_bundled_organ

# Shorter names and ids are too often part of something else, as in T1 or PTV_60.
_SHORTEST_NAME, _SHORTEST_ID = 3, 4
# A patient may be called Small or Low, and Bowel_Small and PTV_Low must stay what they are.
_USUAL_WORDS = frozenset(
    {"left", "right", "small", "large", "low", "high", "mid", "long", "short", "main", "deep"}
    | {"upper", "lower", "inner", "outer", "wall", "bag", "ring", "boost", "couch", "external"}
    | {"gtv", "ctv", "itv", "ptv", "prv", "patient"}
)


@dataclass(frozen=True, repr=False)
class Patient:
    """The details that must stay out of everything but the key."""

    name: str
    id: str
    birth_date: str

    def may_be(self, other: "Patient") -> bool:
        """Say whether nothing shows that these are two people."""
        return self.id == other.id or not (self.id and other.id)

    def hide(self, text: str) -> str:
        """Replace the details in a name that someone typed, such as `PTV Smith`."""
        return (
            self._details.sub("patient", text)
            if self._details and not is_bundled_organ(text)
            else text
        )

    @cached_property
    def _details(self) -> re.Pattern[str] | None:
        names = re.findall(rf"[^\W\d_]{{{_SHORTEST_NAME},}}", self.name)
        names = [n for n in names if not (is_anatomical(n) or n.lower() in _USUAL_WORDS)]
        # A name ends where the letters end, or where a capital follows a small letter.
        edge = r"(?:(?<![^\W\d_])|(?![^\W\d_])|(?<=[a-z])(?=[A-Z]))"
        found = [rf"{edge}(?i:{name}){edge}" for name in names]
        if len(self.id) >= _SHORTEST_ID and not is_anatomical(self.id):
            found.insert(0, rf"(?<!\d)(?i:{re.escape(self.id)})(?!\d)")
        if date := re.fullmatch(r"(\d{4})\D?(\d\d)\D?(\d\d)", self.birth_date):
            year, month, day = date.groups()
            orders = (year, month, day), (day, month, year), (month, day, year)
            found += [r"[\W_]?".join(order) for order in orders]
        return re.compile("|".join(found)) if found else None


def patient_of(file: File) -> Patient:
    """Read the details from a file's head."""
    name, number = (file.text(each, file.encodings) for each in ("PatientName", "PatientID"))
    return Patient(name, number, file.text("PatientBirthDate"))


def case_name(uid: str) -> str:
    """Name a case after its series. The name is the same in every run, and says nothing."""
    return f"case_{digest(uid.encode(), 10)}"
