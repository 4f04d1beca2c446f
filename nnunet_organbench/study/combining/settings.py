"""The key `ensembles` of a study file."""

from typing import Annotated, Any

from pydantic import BeforeValidator

TOP3, BEST_PER_ORGAN = RULES = ("top3", "best_per_organ")
_FORMS = (
    'give "top3", "best_per_organ", a list of two or more models, or a list of those, as in '
    'ensembles = ["top3", ["plain_unet", "swin_unetr"]].'
)


def _each_ensemble(given: Any) -> Any:
    """Return one entry for each ensemble. A flat list of models is one ensemble."""

    def is_members(entry: Any) -> bool:
        names = entry if isinstance(entry, list | tuple) else ()
        return len(names) > 1 and all(isinstance(n, str) and n not in RULES for n in names)

    entries = [given] if isinstance(given, str) or is_members(given) else given
    if not isinstance(entries, list | tuple):
        raise ValueError(_FORMS)
    for entry in entries:
        if entry not in RULES and not is_members(entry):
            raise ValueError(f"{entry!r} is no ensemble: {_FORMS}")
    return entries


Ensembles = Annotated[tuple[str | tuple[str, ...], ...], BeforeValidator(_each_ensemble)]
