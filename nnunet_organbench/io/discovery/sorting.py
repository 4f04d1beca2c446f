"""Telling a case's label map from the image, the truth or the prediction that lies beside it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.file_names import Role, Words, owner, pattern, role_of
from nnunet_organbench.io.readers.maps import is_image
from nnunet_organbench.wording import count

SAY_IT = "or list the files with --cases"


def two_readings(path: Path, question: str, one: Path, other: Path) -> InputError:
    """Word the error for a case that either of two files may stand for."""
    return InputError(
        f"{path} can be read in two ways: {question} may be {one}, or {other}. Move the files of "
        f"one kind to another folder, {SAY_IT}."
    )


@dataclass
class Sorter:
    """Keeps the label maps that are wanted, out of the files that are about each case."""

    is_reference: bool
    images: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    _checked: dict[Words, bool] = field(default_factory=dict)

    def keep(self, path: Path, files: Mapping[str, Path], groups: list[list[str]]) -> list[str]:
        """Return the names to keep. Each group has the names that may be about one case."""
        roles = {name: role_of(name) for name in files}
        shared = [group for group in groups if len(group) > 1]
        images = {n for group in shared for n in group if self._is_image(n, group, roles, files)}
        if images:  # then a file with no partner may be the image of a case with no labels
            alone = [name for group in groups if len(group) == 1 for name in group]
            images |= {n for n in alone if not roles[n].is_labels and self._shows(n, files[n])}
        maps = [[name for name in group if name not in images] for group in shared]
        losing = {role for group in maps for role in self._losing({roles[n] for n in group})}
        # A role that loses anywhere is never used, or the truth would stand in for a lost map.
        lost = {name for name in files if roles[name] in losing} - images
        if self.is_reference:
            for group in maps:
                lost |= self._beside(path, [n for n in group if n not in lost], roles, files)
        self.images += sorted(files[name] for name in images)
        self.others += sorted(files[name] for name in lost)
        return [name for name in files if name not in images and name not in lost]

    def notes(self) -> tuple[str, ...]:
        """Say what was passed over."""
        other = "the reference" if self.is_reference else "predictions"
        return tuple(
            f"passed over {count(len(files), 'file')} {why}, such as {files[0]}."
            for files, why in ((self.images, "as images"), (self.others, f"as not {other}"))
            if files
        )

    def _is_image(
        self, name: str, group: list[str], roles: Mapping[str, Role], files: Mapping[str, Path]
    ) -> bool:
        if roles[name].is_labels:
            return False
        # Predictions are often named after their images, so there only the values can tell.
        is_named = roles[name] is Role.IMAGE and any(roles[other].is_labels for other in group)
        return (self.is_reference and is_named) or self._shows(name, files[name])

    def _shows(self, name: str, file: Path) -> bool:
        """Look at the values of one file for all that are numbered alike."""
        key = (*pattern(name), role_of(name).name)
        if key not in self._checked:
            self._checked[key] = is_image(file)
        return self._checked[key]

    def _losing(self, roles: set[Role]) -> set[Role]:
        if self.is_reference:
            if Role.TRUTH in roles:
                return roles & {Role.LABELS, Role.PREDICTION}
            return roles & {Role.PREDICTION} if len(roles) > 1 else set()
        if Role.PREDICTION in roles:
            return roles & {Role.TRUTH, Role.LABELS}
        return roles & {Role.TRUTH} if len(roles) > 1 else set()

    def _beside(
        self, path: Path, group: list[str], roles: Mapping[str, Role], files: Mapping[str, Path]
    ) -> set[str]:
        """Of a case's label maps, return those that lie beside the one that is named as such."""
        named = [name for name in group if roles[name].is_labels]
        beside = {name for name in group if name not in named} if named else set()
        is_sure = any(roles[name] is Role.TRUTH for name in named)
        owners: dict[Words, str] = {}
        for name in named if is_sure else group:
            if (first := owners.setdefault(owner(name), name)) != name and named:
                raise two_readings(path, "a case's reference", files[first], files[name])
        return beside
