"""Ten segmentation networks under one nnU-Net recipe, compared organ by organ."""

# Every Python start imports this package (see `discovery`), so its names load on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from nnunet_organbench.analysis.compare import compare as compare
    from nnunet_organbench.analysis.evaluate import evaluate as evaluate
    from nnunet_organbench.errors import InputError as InputError
    from nnunet_organbench.scoring.arrays import score_arrays as score_arrays

_MODULES = {
    "InputError": "errors",
    "compare": "analysis.compare",
    "evaluate": "analysis.evaluate",
    "score_arrays": "scoring.arrays",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
