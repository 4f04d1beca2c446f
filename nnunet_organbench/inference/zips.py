"""From what `-m` names, folders or zips, to one manifest whose members are folders."""

import shlex
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from nnunet_organbench.errors import InputError
from nnunet_organbench.inference.manifest import MANIFEST, Manifest, NotCovered, read_manifest
from nnunet_organbench.io.readers.formats import volume_name
from nnunet_organbench.wording import listing

MAX_BYTES = 100 * 10**9
MAX_FILES = 100_000


@contextmanager
def opened(models: Sequence[Path], configuration: str | None) -> Iterator[Manifest]:
    """Yield the manifest of these models together. Zips are unpacked until the block ends.

    Args:
        configuration: Which model to take from a zip that holds several.
    """
    if configuration and not any(map(Path.is_file, models)):
        raise InputError("-m names the model in full. Leave out -c, -tr and -p.")
    with TemporaryDirectory(prefix="organbench-") as scratch:
        places = {str(Path(scratch, str(n), model.stem)): model for n, model in enumerate(models)}
        try:
            yield _together(
                [
                    _unpacked(model, Path(place), configuration)
                    if model.is_file()
                    else read_manifest(model)
                    for place, model in places.items()
                ]
            )
        except InputError as error:  # name the zip, and not a folder that is about to go
            message = str(error)
            for place, model in reversed(places.items()):
                if place in message and isinstance(error, NotCovered):
                    unzip = shlex.join(["unzip", str(model), "-d", str(model.with_suffix(""))])
                    message = message.replace(place, str(model.with_suffix("")))
                    message += f"\nUnpack the zip first: {unzip}"
                message = message.replace(place, str(model))
            error.args = (message,)
            raise


def _together(manifests: Sequence[Manifest]) -> Manifest:
    first, *others = manifests
    if not others:
        return first
    for each in manifests:
        if len(each.members) > 1 or each.keep_largest:
            raise InputError(
                f"{each.name} is an ensemble or has filters of its own, so it cannot join another "
                "model. Give it alone."
            )
    members = [each.members[0].model_copy(update={"weights": None}) for each in manifests]
    volumes = next((each.volumes_ml for each in manifests if each.volumes_ml), {})
    return Manifest(name=" + ".join(m.name for m in manifests), members=members, volumes_ml=volumes)


def _unpacked(file: Path, place: Path, configuration: str | None) -> Manifest:
    try:
        with zipfile.ZipFile(file) as archive:
            # macOS adds a hidden twin of each file.
            entries = {
                path: entry
                for entry in archive.infolist()
                if not (path := PurePosixPath(entry.filename)).name.startswith(".")
            }
            if any(path.is_absolute() or ".." in path.parts for path in entries):
                raise InputError(f"{file} holds paths that lead out of it. Export it again.")
            folder = _model_in(file, [*entries], configuration)
            needed = [e for p, e in entries.items() if p.is_relative_to(folder) and _is_needed(p)]
            _require_room(file, needed, place.parents[1])
            archive.extractall(place, needed)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(
            f"{file} cannot be read as a zip: {error}. Copy it again, or give a model's folder."
        ) from error
    manifest = read_manifest(place / folder)
    if not all(m.path.resolve().is_relative_to(place.resolve()) for m in manifest.members):
        raise InputError(f"{file} names a model that is not in it. Export it again.")
    return manifest


def _model_in(file: Path, paths: list[PurePosixPath], configuration: str | None) -> PurePosixPath:
    """Return the folder of the zip's manifest, or else of its one model."""
    trained = {p.parent.parent for p in paths if p.match("fold_*/*.pth")}
    found = {p.parent for p in paths if p.name == MANIFEST} or trained
    if not found:
        raise InputError(
            f"{file} holds no trained model. Give a zip from organbench export or "
            "nnUNetv2_export_model_to_zip, or the folder that holds fold_0."
        )
    names = {folder: folder.name.rpartition("__")[2] for folder in sorted(found)}
    chosen = [folder for folder in names if configuration in (None, names[folder], folder.name)]
    if len(chosen) != 1:
        choices = (
            names.values() if len({*names.values()}) == len(names) else (f.name for f in names)
        )
        raise InputError(f"{file} holds {listing(choices)}. Choose one of them with -c.")
    return chosen[0]


def _is_needed(path: PurePosixPath) -> bool:
    """The validation maps show how the training images were stored."""
    is_map = path.parent.name == "validation" and volume_name(Path(path))
    return bool(is_map) or path.suffix in (".json", ".pth")


def _require_room(file: Path, entries: Sequence[zipfile.ZipInfo], scratch: Path) -> None:
    size = sum(entry.file_size for entry in entries)
    if size > MAX_BYTES or len(entries) > MAX_FILES:
        raise InputError(
            f"{file} unpacks to more than {MAX_BYTES / 1e9:.0f} GB or {MAX_FILES:,} files. If that "
            "is right, unpack it yourself and give the model's folder."
        )
    if size > shutil.disk_usage(scratch).free:
        raise InputError(
            f"{file} unpacks to {size / 1e9:.1f} GB, and {scratch.parent} lacks the room. Set "
            "TMPDIR to a larger disk, or unpack it yourself and give the model's folder."
        )
