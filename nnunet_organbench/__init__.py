"""Ten segmentation networks under one nnU-Net recipe, compared organ by organ."""

# Every Python start imports this package (see `discovery`), so its names load on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from nnunet_organbench.analysis.compare import compare as compare
    from nnunet_organbench.analysis.compare import compare_cohorts as compare_cohorts
    from nnunet_organbench.analysis.evaluate import evaluate as evaluate
    from nnunet_organbench.checking.check import check as check
    from nnunet_organbench.datasets.amos import convert_amos as convert_amos
    from nnunet_organbench.datasets.dicom import convert_dicom as convert_dicom
    from nnunet_organbench.datasets.to_dicom import convert_to_dicom as convert_to_dicom
    from nnunet_organbench.datasets.totalsegmentator import (
        convert_totalsegmentator as convert_totalsegmentator,
    )
    from nnunet_organbench.errors import InputError as InputError
    from nnunet_organbench.inference.predict import predict as predict
    from nnunet_organbench.inference.profile import profile as profile
    from nnunet_organbench.networks.base import SegmentationNetwork as SegmentationNetwork
    from nnunet_organbench.networks.table import Architecture as Architecture
    from nnunet_organbench.planning.plan import plan as plan
    from nnunet_organbench.scoring.arrays import score_arrays as score_arrays
    from nnunet_organbench.scoring.own_metrics import custom_metric as custom_metric
    from nnunet_organbench.settings import Settings as Settings
    from nnunet_organbench.study.combining.export import export as export
    from nnunet_organbench.study.estimating.estimate import estimate_study as estimate_study
    from nnunet_organbench.study.run import run_study as run_study
    from nnunet_organbench.study.status import study_status as study_status
    from nnunet_organbench.training.trainer import OrganBenchTrainer as OrganBenchTrainer

_MODULES = {
    "Architecture": "networks.table",
    "InputError": "errors",
    "OrganBenchTrainer": "training.trainer",
    "SegmentationNetwork": "networks.base",
    "Settings": "settings",
    "check": "checking.check",
    "compare": "analysis.compare",
    "compare_cohorts": "analysis.compare",
    "convert_amos": "datasets.amos",
    "convert_dicom": "datasets.dicom",
    "convert_to_dicom": "datasets.to_dicom",
    "convert_totalsegmentator": "datasets.totalsegmentator",
    "custom_metric": "scoring.own_metrics",
    "estimate_study": "study.estimating.estimate",
    "evaluate": "analysis.evaluate",
    "export": "study.combining.export",
    "plan": "planning.plan",
    "predict": "inference.predict",
    "profile": "inference.profile",
    "run_study": "study.run",
    "score_arrays": "scoring.arrays",
    "study_status": "study.status",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
