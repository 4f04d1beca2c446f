"""What two cohorts have in common, and signs that they were not scored alike."""

from collections.abc import Iterator, Mapping
from itertools import combinations

from nnunet_organbench.io.labels import organ_key
from nnunet_organbench.io.sheets import name_key
from nnunet_organbench.scoring.choices import stated_rules
from nnunet_organbench.stats.names import match_names
from nnunet_organbench.stats.results import Results
from nnunet_organbench.wording import listing

# In `Scores.settings`: the rules that a study's protocol sets differently for this cohort.
BY_PROTOCOL = "set_by_protocol"


def shared_models(first: Results, second: Results) -> dict[str, str]:
    """Return the second cohort's name for each model that both have, in the first's order."""
    return match_names(first.ranked_models, second.ranked_models, name_key)


def shared_organs(first: Results, second: Results) -> dict[str, str]:
    """Return the second cohort's name for each organ that both have scores of."""
    return match_names(first.cube.scored_organs, second.cube.scored_organs, organ_key)


def unlike_scoring(cohorts: Mapping[str, Results], name: str) -> Iterator[str]:
    """Yield a sentence for each way in which a cohort was scored unlike another."""
    for (a, first), (b, second) in combinations(cohorts.items(), 2):
        if name not in (a, b):
            continue
        ours, theirs = first.scores.settings, second.scores.settings
        intended = {*ours.get(BY_PROTOCOL, ()), *theirs.get(BY_PROTOCOL, ())}
        for rule, used in stated_rules(ours).items():
            if rule not in intended and used != (other := stated_rules(theirs).get(rule, used)):
                yield (
                    f"{a} was scored with --{rule.replace('_', '-')} {used} and {b} with {other}, "
                    "so their scores are not comparable."
                )
        mm, other_mm = first.cube.tolerances_mm, second.cube.tolerances_mm
        if organs := [
            organ
            for organ, other in shared_organs(first, second).items()
            if organ in mm and other in other_mm and mm[organ] != other_mm[other]
        ]:
            yield (
                f"{a} and {b} have different NSD tolerances for {listing(organs)}, so their NSD "
                "is not comparable."
            )
