"""What a table's path says when the table does not: its metric, organ, fold, seed and model."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from nnunet_organbench.analysis.saved.headers import Meaning, meaning
from nnunet_organbench.io.labels import is_known_organ

# Words that say what a file holds, not whose it is.
_WORDS = (
    r"(result|score|metric|case|value|table|patient|subject)s?|summary|per|eval(uation)?"
    r"|validation|(sheet|tabelle|feuil|hoja|foglio|blad) ?\d+"
)
# MONAI's file is mean_dice_raw.csv, but mean_teacher.csv is a model's.
_GENERIC = re.compile(rf"(?i)(?<![^\W_])({_WORDS}|(mean[ _]+|(?<=[ _]))raw$)(?![^\W_])")
_BETWEEN = " _-."


class Place:
    """A file's folders, its name and its sheet's name. Each fact that is taken leaves the rest."""

    def __init__(
        self, path: Path | None, sheet: str = "", read: Callable[[str], Meaning] = meaning
    ) -> None:
        self._read = read
        whole = Path(os.path.abspath(path or ""))  # noqa: PTH100 (a link keeps its own name)
        self._folders = list(whole.parent.parts) if path else []
        self._names = [whole.stem, sheet] if path else []

    def metric(self) -> Meaning | None:
        """Return the one metric that the sheet, the file or its folder is named after."""
        for name in reversed(self._names):
            if (found := self._read(name)).measure:
                return None if self._read(found.subject).measure else replace(found, subject="")
        found = self._read(self._folders[-1] if self._folders else "")
        return (
            replace(found, subject="") if found.measure and not _particular(found.subject) else None
        )

    def drop_metric(self, measure: str) -> None:
        """Take the only metric of a table out of its names, so that dice.csv is no model."""
        for place, name in enumerate(self._names):
            found = self._read(name)
            if found.measure and measure.startswith(found.measure) and "loss" not in name.lower():
                self._names[place] = found.subject
        if self._folders and (found := self._read(self._folders[-1])).measure == measure:
            self._folders[-1] = _particular(found.subject) and self._folders[-1]

    def take_organ(self) -> str:
        """Take an organ that we know by name, as in unet_liver.csv."""
        for place, name in reversed(list(enumerate(self._names))):
            words = re.split(f"[{re.escape(_BETWEEN)}]+", name)
            for length in range(min(len(words), 5), 0, -1):
                for start in range(len(words) - length + 1):
                    if is_known_organ(organ := "_".join(words[start : start + length])):
                        self._names[place] = "_".join(words[:start] + words[start + length :])
                        return organ
        return self._folders.pop() if self._folders and is_known_organ(self._folders[-1]) else ""

    def take_number(self, word: str) -> int | None:
        """Take a fold or a seed, as in unet/fold_0/dice.csv or unet_seed2.csv."""
        numbered = re.compile(rf"(?i)(?<![^\W_]){word}[ _=-]?(\d{{1,9}})(?![^\W_])")
        for texts in (self._names, self._folders):
            for place in reversed(range(len(texts))[-2:]):
                if match := numbered.search(texts[place]):
                    renamed = texts is self._folders and not match.start()  # fold_1_old
                    texts[place] = "" if renamed else _tidy(texts[place].replace(match[0], "", 1))
                    return int(match[1])
        return None

    def model(self, with_sheet: bool) -> tuple[str, ...]:
        """Return the parts of the path that may name the model."""
        folders = [folder for folder in self._folders if _particular(folder)]
        return (*folders, *filter(None, map(_particular, self._names[: 1 + with_sheet])))


def _particular(name: str) -> str:
    return _tidy(_GENERIC.sub("", name))


def _tidy(name: str) -> str:
    return re.sub(r"([ _-])[ _-]+", r"\1", name).strip(_BETWEEN)
