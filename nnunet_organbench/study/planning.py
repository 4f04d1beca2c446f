"""The step that plans the data set, and lays out the cases that it held out."""

from dataclasses import dataclass
from pathlib import Path

from nnunet_organbench.files import read_json
from nnunet_organbench.planning.existing import data_folders
from nnunet_organbench.planning.overrides import PLANS_KEY
from nnunet_organbench.planning.raw import read_raw_dataset
from nnunet_organbench.study.cohorts import Cohort
from nnunet_organbench.study.steps import Step


@dataclass(frozen=True, kw_only=True)
class Planning(Step):
    """`organbench plan`. The held-out cases become two folders of links to their raw files.

    Attributes:
        configurations: Those that the study trains. Other planning may have rewritten the plans.
    """

    plans_file: Path
    configurations: frozenset[str]
    holdout: Cohort | None

    def is_done(self) -> bool:
        if not super().is_done():
            return False
        plans = read_json(self.plans_file)
        if PLANS_KEY not in plans or not self.configurations <= plans["configurations"].keys():
            return False
        linked = (self.holdout.images, self.holdout.labels) if self.holdout else ()
        return all(map(Path.is_dir, (*data_folders(self.plans_file), *linked)))

    def after(self) -> None:
        if self.holdout:
            _link(self.holdout, self.plans_file)
        super().after()


def _link(holdout: Cohort, plans_file: Path) -> None:
    raw = read_raw_dataset(plans_file.parent.name)
    ending = raw.description["file_ending"]
    for folder in (holdout.images, holdout.labels):
        folder.mkdir(parents=True, exist_ok=True)
        for earlier in filter(Path.is_symlink, folder.iterdir()):
            earlier.unlink()
    for name in read_json(plans_file)[PLANS_KEY]["held_out"]:
        case = raw.cases[name]
        links = {holdout.images / f"{name}_{n:04d}{ending}": f for n, f in enumerate(case.images)}
        for link, file in (links | {holdout.labels / f"{name}{ending}": case.label}).items():
            if not link.exists():  # copying the folder may have turned links into files
                link.symlink_to(file)
