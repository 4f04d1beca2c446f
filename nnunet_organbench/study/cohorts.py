"""The test cohorts of a study: the held-out cases and the external sets."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nnunet_organbench.datasets.totalsegmentator import MANIFEST
from nnunet_organbench.errors import InputError
from nnunet_organbench.io.discovery.paths import find_reference
from nnunet_organbench.io.nnunet import find_description
from nnunet_organbench.planning.holdout import holdout_folder
from nnunet_organbench.study.settings import EXTERNAL, HOLDOUT, External


@dataclass(frozen=True)
class Cohort:
    """Cases that no model was trained on, and that each model predicts with all its folds.

    Attributes:
        folder: Holds what the study makes for it.
        external: Its table in the study file. The held-out cases have none.
    """

    name: str
    images: Path
    labels: Path
    folder: Path
    external: External | None = None

    @classmethod
    def held_out(cls, preprocessed: Path, output: Path) -> Self:
        links = holdout_folder(preprocessed)
        return cls(HOLDOUT, links / "images", links / "labels", output / HOLDOUT)

    @classmethod
    def from_table(cls, table: External, output: Path) -> Self:
        folder = output if table.name == EXTERNAL else output / table.name
        images = table.images or folder / "totalsegmentator" / "images"
        return cls(table.name, images, table.labels or images.with_name("labels"), folder, table)

    @property
    def converted(self) -> Path | None:
        """Where TotalSegmentator is converted to, if the cases come from there."""
        return self.images.parent if self.external and self.external.totalsegmentator else None

    @property
    def label_set(self) -> str | Path | None:
        """The reference's label set, or None if it has the training set's ids."""
        if self.external is None:
            return None
        if self.external.label_set:
            return self.external.label_set
        with suppress(InputError):  # scoring will say what is wrong
            found, is_theirs = find_description(self.labels, find_reference(self.labels).cases)
            return found if is_theirs else None
        return None

    @property
    def case_table(self) -> Path | None:
        """The table of subgroups."""
        if self.external and self.external.case_table:
            return self.external.case_table
        manifest = self.converted and self.converted / MANIFEST
        return manifest if manifest and manifest.is_file() else None

    @property
    def skips_input_checks(self) -> bool:
        """The held-out cases are from the data set itself, so an unusual one is still scored."""
        return self.external is None or self.external.skip_input_checks

    def predictions(self, name: str) -> Path:
        """Return the folder with the label maps of a repeat or an ensemble."""
        return self.folder / "predictions" / name

    def step_name(self, name: str) -> str:
        """Name the step that fills that folder."""
        return f"predict-{name}" + f"-on-{self.name}" * (self.name != EXTERNAL)
