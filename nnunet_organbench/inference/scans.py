"""From what `-i` names, files or folders, to a list of cases."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest
from nnunet_organbench.io.checksums import sha256
from nnunet_organbench.io.dicom.sniffing import holds_dicom
from nnunet_organbench.io.privacy import Key
from nnunet_organbench.io.readers.formats import READERS, Volume, open_volume, volume_name
from nnunet_organbench.wording import listing

if TYPE_CHECKING:
    from nnunet_organbench.io.dicom.series import Series

_CHANNEL = re.compile(r"(.+)_(\d{4})")


@dataclass(frozen=True)
class Scan:
    """One case's images.

    Attributes:
        files: One for each channel.
        fault: Why it cannot be predicted. It is still a case, so that parts stay the same.
        series: If it is DICOM. `files` are then its slices.
    """

    files: tuple[Path, ...]
    fault: str | None = None
    series: "Series | None" = None

    @property
    def identity(self) -> Sequence[Path | Callable[[], str]]:
        """What a label map's record says that it was made from. A series' paths stay out of it."""
        return (lambda: self._digest,) if self.series else self.files

    @cached_property
    def _digest(self) -> str:
        files = self.series.files if self.series and not self.fault else ()
        return digest("".join(map(sha256, files)).encode(), 64)

    def volumes(self) -> list[Volume]:
        """Read and check each channel's header."""
        if self.fault:
            raise InputError(self.fault)
        if self.series:
            return [replace(self.series.volume(), path=Path(self.series.name))]
        first, *others = volumes = [*map(open_volume, self.files)]
        for other in others:
            other.turn_to(first)
        return volumes


@dataclass(frozen=True)
class Scans:
    """The cases in nnU-Net's order, and what is wrong with the files that belong to none."""

    cases: dict[str, Scan]
    faults: list[str] = field(default_factory=list)


def given_scans(cases: Mapping[str, Sequence[Path]], channels: int) -> Scans:
    """Take a caller's own list."""
    for name, files in cases.items():
        if not re.fullmatch(r"[^./\\\0][^/\\\0]*", name):
            raise InputError(f"{name!r} cannot be a label map's name. Name that case otherwise.")
        if len(files) != channels:
            raise InputError(f"{name} has {len(files)} file(s). Give {channels}, one a channel.")
        if absent := [file for file in files if not file.is_file()]:
            raise InputError(f"{absent[0]} is not a file. Check the path.")
    return Scans({name: Scan(tuple(files)) for name, files in sorted(cases.items())})


def find_scans(paths: Sequence[Path], channels: int, key: Key) -> Scans:
    """List the cases in these files and folders. `key` gets the real names of DICOM series."""
    dicom = [*filter(holds_dicom, paths)]
    each = [_series(path, channels, key) for path in dicom]
    if others := [path for path in paths if path not in dicom]:
        each.append(_files(others, channels))
    cases = {name: scan for scans in each for name, scan in scans.cases.items()}
    return Scans(dict(sorted(cases.items())), [fault for scans in each for fault in scans.faults])


def _series(path: Path, channels: int, key: Key) -> Scans:
    """List a folder's series. One slice stands for the whole series in its folder."""
    from nnunet_organbench.io.dicom.finding import find_dicom

    key.cover(folder := path if path.is_dir() else path.parent)
    if channels > 1:
        raise InputError(
            f"{path} is DICOM, and the model takes {channels} channels. Convert each channel's "
            "series with organbench convert dicom, and name the files CASE_0000 and so on."
        )
    found = find_dicom(path)
    series = [*found.series.values()]
    if path.is_file() and series and not isinstance(series[0].found[0], Path):
        series = [find_dicom(*filter(Path.is_file, folder.iterdir())).series[series[0].uid]]
    if not series:
        causes = "".join(f"\n{fault}" for fault in found.damaged[:3])
        raise InputError(f"{path} holds no DICOM image series. Give the scan's own files.{causes}")
    cases = {}
    for each in series:
        key.add_series(each)
        try:
            cases[each.name] = Scan(each.volume().files, series=each)
        except InputError as error:
            cases[each.name] = Scan((), str(error), each)
    return Scans(cases, found.damaged)


def _files(paths: Sequence[Path], channels: int) -> Scans:
    """List the cases among other formats. Hidden files and subfolders do not count."""
    files: dict[Path, None] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give a scan, or a folder of scans.")
        if not (found := _volumes_in(path, channels)):
            raise InputError(
                f"{path} {'holds' if path.is_dir() else 'is'} no scan that we read. The formats "
                f"are {', '.join(READERS)} and DICOM. Only DICOM is looked for in subfolders."
            )
        files |= dict.fromkeys(found)
    groups: dict[str, list[Path]] = {}
    faults = []
    for file in files:
        if match := _CHANNEL.fullmatch(_name(file)):
            groups.setdefault(match[1], []).append(file)
        elif channels > 1:
            faults.append(
                f"{file} has no channel's number. This model takes {channels} files for each case: "
                "name them CASE_0000, CASE_0001 and so on."
            )
    named = [(_name(f), Scan((f,))) for f in files if not (faults or _CHANNEL.fullmatch(_name(f)))]
    for name, group in groups.items():
        group.sort(key=_name)
        if channels == 1 and _are_cases(group):
            named += [(_name(file), Scan((file,))) for file in group]
        else:
            named.append((name, Scan(tuple(group), _channel_fault(name, group, channels))))
    cases: dict[str, Scan] = {}
    for name, scan in sorted(named, key=lambda pair: pair[0]):
        if twin := cases.get(name):
            both = twin.files + scan.files
            cases[name] = Scan(both, _same_name(both, name))
        else:
            cases[name] = scan
    if not cases:
        raise InputError("\n".join(faults))
    return Scans(cases, faults)


def _name(file: Path) -> str:
    return volume_name(file) or ""


def _volumes_in(path: Path, channels: int) -> list[Path]:
    """List a folder's volumes, or one file with its other channels."""
    if path.is_dir():
        return sorted(file for file in path.iterdir() if _name(file) and file.is_file())
    if channels > 1 and (match := _CHANNEL.fullmatch(_name(path))):
        beside = _volumes_in(path.parent, channels)
        return [f for f in beside if (m := _CHANNEL.fullmatch(_name(f))) and m[1] == match[1]]
    return [path] if _name(path) else []


def _are_cases(files: Sequence[Path]) -> bool:
    """Tell numbered cases, as `amos_0004` and `amos_0005` are, from the channels of one case."""
    if not _name(files[0]).endswith("_0000"):
        return True
    grids = []
    for file in files[:10]:
        with suppress(InputError):
            grids.append(open_volume(file).grid)
    try:
        for one, other in pairwise(grids):
            one.turn_to(other)
    except InputError:
        return True
    return False


def _channel_fault(name: str, files: Sequence[Path], channels: int) -> str | None:
    names, wanted = [*map(_name, files)], [f"{name}_{n:04d}" for n in range(channels)]
    if names == wanted:
        return None
    if len({*names}) < len(names):
        return _same_name(files, name)
    if extra := [file for file in files if _name(file) not in wanted]:
        advice = " If these are separate cases, rename them." * (channels == 1)
        return (
            f"{extra[0]} is one too many. Give every case {channels} channel(s), numbered from "
            f"0000.{advice}"
        )
    return (
        f"{files[0].with_name(min({*wanted} - {*names}))} is missing. Give every case {channels} "
        "channels, numbered from 0000."
    )


def _same_name(files: Sequence[Path], name: str) -> str:
    return f"{listing(files)} would all be the case {name}. Rename or move all but one."
