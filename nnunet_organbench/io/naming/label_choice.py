"""Choosing the label set that names the ids of the reference, and of each model.

A file's own names come first, then an option, then a `dataset.json` that is shown to be theirs,
and last the label set of the other side.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.cases import CaseList
from nnunet_organbench.io.labels import LabelSet, load_label_set, table_labels
from nnunet_organbench.io.nnunet import find_description
from nnunet_organbench.io.readers.segmentation import Segmentation


@dataclass
class IdMaps:
    """The label maps of the reference or a model that hold ids, and what names those.

    Attributes:
        option: The one that states their label set.
        tables: The names in a case's own header.
        unnamed: The cases whose header names nothing.
        labels: For those, and for the others too if it is given and agrees with their headers.
        origin: Where `labels` is from.
        doubtful: A `dataset.json` above them that is not shown to be theirs.
        is_guess: Whether `labels` is only what another tool wrote in the reference's header.
    """

    listed: CaseList
    option: str
    tables: dict[str, LabelSet] = field(default_factory=dict)
    unnamed: list[str] = field(default_factory=list)
    labels: LabelSet | None = None
    origin: str = ""
    doubtful: Path | None = None
    is_guess: bool = False

    @property
    def distinct_tables(self) -> list[LabelSet]:
        """Each table once."""
        return list({id(table): table for table in self.tables.values()}.values())

    def of(self, case: str) -> LabelSet | None:
        """Return the label set of a case's map."""
        return self.labels or self.tables.get(case)


def id_maps(listed: CaseList, files: Mapping[str, Segmentation], option: str) -> IdMaps:
    """Sort label maps by whether their headers name their ids."""
    maps, made = IdMaps(listed, option), {}
    for case, file in files.items():
        if file.table and (key := tuple(file.table.items())) not in made:
            with suppress(InputError):  # one that names only the background says nothing
                made[key] = table_labels(file.table, f"the header of {file.path}")
        if table := made.get(tuple(file.table.items())):
            maps.tables[case] = table
        else:
            maps.unnamed.append(case)
    return maps


def choose_labels(
    reference: IdMaps,
    models: Sequence[IdMaps],
    labels: LabelSet | None,
    reference_labels: LabelSet | None,
) -> None:
    """Fill in each side's `labels`, or raise `InputError` where two sets could be meant."""
    # --labels may be meant for some models only, while the headers of the others name their own.
    is_needed = any(model.unnamed for model in models)
    for model in models:
        if labels:
            _state(model, labels, "--labels", may_yield=is_needed)
        else:
            _look_around(model)
    if reference_labels:
        _state(reference, reference_labels, "--reference-labels", may_yield=False)
    else:
        _look_around(reference, is_stated=bool(labels))
        if labels:
            _require_same_ids(labels, reference.labels)
            _state(reference, labels, "--labels", may_yield=is_needed)

    if reference.unnamed and not reference.labels:
        own = [model.labels for model in models if model.labels]
        for each in own[1:]:
            _require_same_ids(own[0], each)
        _borrow(reference, own[:1], "the predictions")
    for model in models:
        if model.unnamed and not model.labels:
            lent = [reference.labels] if reference.labels else reference.distinct_tables
            _borrow(model, lent, "the reference")
            model.is_guess = not reference.labels
    for one, other in combinations((reference, *models), 2):
        if not (one.labels or other.labels) and (found := _doubtful_labels(one)):
            _require_no_doubt(other, found)


def _state(maps: IdMaps, labels: LabelSet, option: str, *, may_yield: bool) -> None:
    for table in maps.distinct_tables:
        if difference := labels.disagreement(table):
            if may_yield and not maps.unnamed:
                return
            fix = "Leave the option out, and the header's names are used."
            if option == "--labels":
                fix += " The reference's label set can be given with --reference-labels."
            raise InputError(
                f"{option} {labels.name} contradicts {table.name}: {difference}. {fix}"
            )
    maps.labels, maps.origin, maps.doubtful = labels, f"{option} {labels.name}", None


def _look_around(maps: IdMaps, *, is_stated: bool = False) -> None:
    if not maps.unnamed:
        return
    listed = maps.listed
    files = [listed.maps[case] for case in maps.unnamed[:1]]
    folder = listed.path if listed.path.is_dir() else files[0].parent
    path, is_theirs = find_description(folder, listed.cases)
    if path and is_theirs:
        maps.labels, maps.origin = load_label_set(path), str(path)
    else:
        maps.doubtful = path
    for table in () if is_stated else maps.distinct_tables:
        if not maps.labels or maps.labels.disagreement(table):
            raise InputError(
                f"{files[0]} does not name its ids, but {table.name} does. Export them all alike, "
                f"or give their label set with {maps.option}."
            )


def _borrow(maps: IdMaps, sets: Sequence[LabelSet], lender: str) -> None:
    if len(sets) == 1:
        _require_no_doubt(maps, sets[0])
        maps.labels, maps.origin = sets[0], f"the label set of {lender} ({sets[0].name})"


def _doubtful_labels(maps: IdMaps) -> LabelSet | None:
    with suppress(InputError):
        return load_label_set(maps.doubtful) if maps.doubtful else None
    return None


def _require_no_doubt(maps: IdMaps, labels: LabelSet) -> None:
    if (above := _doubtful_labels(maps)) and (difference := above.disagreement(labels)):
        raise InputError(
            f"The ids in {maps.listed} can be read in two ways: by {above.name}, which lies above "
            f"them, or by {labels.name}. They differ: {difference}. Say which is right with "
            f"{maps.option}."
        )


def _require_same_ids(one: LabelSet, other: LabelSet | None) -> None:
    """Refuse to choose between two label sets for the reference that contradict each other."""
    for organ, ids in one.organs.items():
        if other and (same := other.find(organ)) and {*ids} != {*other.organs[same]}:
            raise InputError(
                f"{one.name} and {other.name} give {organ} different ids, so the reference's are "
                "unclear. Say which it has with --reference-labels."
            )
