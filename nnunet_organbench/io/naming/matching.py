"""Which structures of the reference and of each model make up the organs that are scored."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.labels import (
    LabelSet,
    Vocabulary,
    canonical_name,
    match_organs,
    organ_key,
    our_names,
)
from nnunet_organbench.io.naming.headers import Headers
from nnunet_organbench.wording import listing


def match_structures(
    sides: Sequence[Headers], stated: LabelSet | None, stated_reference: LabelSet | None
) -> tuple[Sequence[Vocabulary | None], Sequence[Mapping[str, tuple[str, ...]]]]:
    """Return each side's vocabulary, and its members of every organ that is scored."""
    reference, *models = sides
    if not any(side.own_names or side.label_sets for side in sides):
        if names := next((side.renaming.file for side in sides if side.renaming.organs), None):
            raise InputError(
                f"The ids in {reference.listed} have no names, so {names} has nothing to rename. "
                "Give their label set with --labels."
            )
        return [None] * len(sides), [{}] * len(sides)
    for side in sides:
        if side.ids.unnamed and not side.ids.labels:
            file = side.maps[side.ids.unnamed[0]].path
            above = f" If {side.ids.doubtful} is theirs, give that." if side.ids.doubtful else ""
            raise InputError(
                f"The ids in {file} have no names, so they cannot be matched with the named organs "
                f"of the other files. Give their label set with {side.ids.option}.{above}"
            )
    # A segment that no reference has was not drawn, which is not to say that it is absent.
    truth = _vocabulary(reference, stated_reference if reference.masks else None)
    vocabularies = [truth]
    for model in models:
        # A model offers what it draws in any case, or what its label set has. That set is not
        # meant for DICOM files, whose names are their own. A model that drew nothing missed all.
        wanted = None if model.is_selective else stated
        offered = _vocabulary(model, wanted if model.own_names else stated or truth)
        _require_common_segment(model, wanted or truth)
        vocabularies.append(_with_offers(offered, model, truth))
    # A set that the user stated for masks limits what is scored, as it does for a label map.
    given = zip(sides, [stated_reference, *[stated] * len(models)], strict=True)
    named = [organ for side in sides for organ in side.renaming.organs]
    limits = [_extended(labels, named) for side, labels in given if labels and side.own_names]
    members = match_organs([*limits, *vocabularies])[len(limits) :]
    if not members[0]:
        raise InputError(
            f"The label sets {listing(dict.fromkeys(each.name for each in vocabularies))} have no "
            "organ in common. Organs are matched by name: check --labels, --reference-labels "
            "and --names."
        )
    _require_no_stray_mask(sides, truth, members[0])
    return vocabularies, members


def _vocabulary(side: Headers, wanted: Vocabulary | None) -> Vocabulary:
    """Gather a side's organs. Where it has masks or segments, add the `wanted` ones: they lack."""
    sets, names = side.label_sets, side.own_names
    if len(sets) == 1 and not names:
        return sets[0]
    organs: dict[tuple[str, ...], str] = {}
    for organ in [*(organ for each in sets for organ in each.organs), *our_names(names)]:
        organs.setdefault(organ_key(organ), organ)
    kind = "mask files" if side.masks else "segments" if side.segments else "labels"
    found = Vocabulary(f"the {kind} in {side.listed}", [*organs.values()])
    if not wanted or (sets and not names):
        return found
    left_out = {organ_key(organ) for organ, own in side.renaming.organs.items() if not own}
    lacking = [
        organ
        for organ in wanted.organs
        if not found.members(organ, wanted) and organ_key(organ) not in left_out
    ]
    return Vocabulary(found.name, [*found.organs, *lacking])


def _require_common_segment(model: Headers, wanted: Vocabulary) -> None:
    found = _vocabulary(model, None)
    is_unrelated = not (match_organs([wanted, found])[0] or model.renaming.offers)
    if model.segment_names and not model.masks and is_unrelated:
        raise InputError(
            f"None of {found.name} ({listing(model.own_names, 3)}) is an organ of {wanted.name}. "
            "Segments go by name: match them with --names, or export them as a label map."
        )


def _with_offers(offered: Vocabulary, model: Headers, truth: Vocabulary) -> Vocabulary:
    return _extended(offered, [o for o in model.renaming.offers if not offered.members(o, truth)])


def _extended(known: Vocabulary, names: Sequence[str]) -> Vocabulary:
    new = {organ_key(name): canonical_name(name) for name in names if not known.find(name)}
    return Vocabulary(known.name, [*known.organs, *new.values()]) if new else known


def _require_no_stray_mask(
    sides: Sequence[Headers], truth: Vocabulary, members: Mapping[str, tuple[str, ...]]
) -> None:
    """Name a mask that only one case has, and not every other case for lacking it."""
    reference, *models = sides
    files = defaultdict(list)
    for side in sides:
        for case, masks in side.masks.items():
            for name, own in side.readings[case]:
                files[truth.find(name)].append(masks.files[own[0]])
    if len(reference.masks) > 1 and all(model.masks for model in models):
        used = {member for each in members.values() for member in each}
        # Where a case lacks a scored mask, its other masks may be that one, mistyped.
        held = ({truth.find(name) for name, _ in reference.matches[c]} for c in reference.masks)
        suspects = {organ for organs in held if not used <= organs for organ in organs}
        Faults(
            f"{files[organ][0]} is the only mask of {organ}. Rename or remove it, or give every "
            "case one."
            for organ in used | suspects
            if len(files[organ]) == 1
        ).raise_any()
