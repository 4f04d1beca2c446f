"""A few of a study's cases, planned and preprocessed in a scratch copy of nnU-Net's folders."""

import contextlib
import io
import math
import shutil
import statistics
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from nnunet_organbench.datasets.amos import amos_description, find_cases
from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.inference.manifest import organs_of
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.io.nnunet import SPLITS
from nnunet_organbench.io.readers.formats import open_volume
from nnunet_organbench.planning.drafting import draft_plans
from nnunet_organbench.planning.json_files import resolved
from nnunet_organbench.planning.overrides import CONFIGURATIONS
from nnunet_organbench.planning.preprocess import preprocess
from nnunet_organbench.planning.raw import Case, RawDataset, read_raw_dataset
from nnunet_organbench.processes import environment, for_each, usable_cores
from nnunet_organbench.study.schedule import amos_steps, plan_step
from nnunet_organbench.study.study import Study

CASES = 5


@dataclass(frozen=True)
class Sample:
    """What the sample says about the whole data set.

    Attributes:
        grids: Of all the data set's cases.
        planning_s, planning_bytes: For the preprocessed data that do not exist yet.
        case_s: Reading one case and bringing it to a network's grid.
        image_bytes, map_bytes: The mean size of a case's images, and of its label map.
    """

    organs: int
    grids: Mapping[str, Grid]
    planning_s: float
    planning_bytes: float
    case_s: float
    image_bytes: float
    map_bytes: float


@contextlib.contextmanager
def sampled(study: Study) -> Iterator[Sample]:
    """Point nnU-Net's variables at the scratch folders while the block runs."""
    raw, is_planned = _raw_dataset(study), plan_step(study).is_done()
    grids = dict(zip(raw.cases, grids_of(c.images[0] for c in raw.cases.values()), strict=True))
    with TemporaryDirectory(prefix="organbench-") as scratch:
        kinds = ("raw", "preprocessed", "results")
        with environment({f"nnUNet_{kind}": str(Path(scratch, kind)) for kind in kinds}):
            few = _linked(raw, _typical(grids), Path(scratch, "raw", raw.name))
            yield _prepare(study, raw, few, grids, Path(scratch, "preprocessed"), is_planned)


def grids_of(images: Iterable[Path]) -> list[Grid]:
    """Read these images' headers."""
    return for_each(lambda path: open_volume(path).grid, [*images], "Reading headers")


def folder_bytes(folder: Path) -> int:
    """Add up the sizes of all files under a folder."""
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _raw_dataset(study: Study) -> RawDataset:
    """AMOS is read where it was unpacked, until it is converted."""
    if not (source := study.settings.amos) or amos_steps(study)[0].is_done():
        return read_raw_dataset(study.dataset)
    found = find_cases(source, study.settings.modality)
    cases = {name: Case((image,), label) for name, (image, label) in found.items()}
    description = amos_description(source, study.settings.modality, len(cases))
    return RawDataset(study.raw, description, cases)


def _typical(grids: Mapping[str, Grid]) -> list[str]:
    """Spread the sample evenly over the voxel sizes, so that its median is the data set's."""
    names = sorted(grids, key=lambda name: math.prod(grids[name].spacing_mm))
    return [*dict.fromkeys(names[int((n + 0.5) * len(names) / CASES)] for n in range(CASES))]


def _linked(raw: RawDataset, names: list[str], folder: Path) -> RawDataset:
    ending = raw.description["file_ending"]
    for name in names:
        case = raw.cases[name]
        links = {f"imagesTr/{name}_{n:04d}{ending}": file for n, file in enumerate(case.images)}
        for link, file in (links | {f"labelsTr/{name}{ending}": case.label}).items():
            (folder / link).parent.mkdir(parents=True, exist_ok=True)
            (folder / link).symlink_to(file.absolute())
    description = {key: value for key, value in raw.description.items() if key != "dataset"}
    write_json(folder / "dataset.json", description | {"numTraining": len(names)})
    return read_raw_dataset(raw.name)


def _prepare(
    study: Study,
    raw: RawDataset,
    few: RawDataset,
    grids: Mapping[str, Grid],
    preprocessed: Path,
    is_planned: bool,
) -> Sample:
    folder, workers = preprocessed / raw.name, min(4, usable_cores())
    folder.mkdir(parents=True)
    for file in study.preprocessed.glob("*.json"):  # the plans and fingerprint that we build on
        shutil.copyfile(file, folder / file.name)
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        plans = (
            read_json(study.plans_file)
            if is_planned
            else draft_plans(few, study.overrides, str(study.file), [], workers=workers)
        )
    seconds = time.perf_counter() - started
    *training, validation = few.cases
    write_json(folder / SPLITS, [{"train": training, "val": [validation]}])
    write_json(folder / "dataset.json", few.description)
    write_json(folder / study.plans_file.name, plans)

    planned_share = 1 - (study.overrides.holdout or 0)
    scale = planned_share * _volume(grids.values()) / _volume(grids[name] for name in few.cases)
    map_bytes = statistics.fmean(case.label.stat().st_size for case in raw.cases.values())
    size, times = planned_share * len(grids) * map_bytes, []
    for configuration in CONFIGURATIONS:
        started = time.perf_counter()
        preprocess(few, plans, configuration, folder, workers=workers)
        times.append(time.perf_counter() - started)
        data = resolved(plans, configuration)["data_identifier"]
        if not (study.preprocessed / data).is_dir():
            # The fingerprint reads every case too, in about half the time.
            seconds += 1.25 * scale * times[-1]
            size += scale * folder_bytes(folder / data)
    images = (sum(file.stat().st_size for file in case.images) for case in raw.cases.values())
    case_s = statistics.fmean(times) / len(few.cases)
    organs = len(organs_of(raw.description))
    return Sample(organs, grids, seconds, size, case_s, statistics.fmean(images), map_bytes)


def _volume(grids: Iterable[Grid]) -> float:
    return sum(grid.size * math.prod(grid.spacing_mm) for grid in grids)
