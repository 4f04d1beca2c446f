"""Every step of a study but the report: those of its models, and then those of its ensembles."""

from nnunet_organbench.study.combining.hooks import combination_steps
from nnunet_organbench.study.schedule import study_steps
from nnunet_organbench.study.steps import Step
from nnunet_organbench.study.study import Study


def all_steps(study: Study) -> list[Step]:
    """List the steps in an order in which they can run."""
    return [*study_steps(study), *combination_steps(study)]
