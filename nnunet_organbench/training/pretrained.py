"""`-pretrained_weights`: noting where they came from, and refusing those that would leak.

nnU-Net loads them straight into the network and tells the trainer nothing. So we watch the
network's own hooks for a call from nnU-Net's loader.
"""

import traceback
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from nnunetv2.run.load_pretrained_weights import load_pretrained_weights
from torch import Tensor, nn

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.checksums import sha256
from nnunet_organbench.io.nnunet import SPLITS, read_splits
from nnunet_organbench.planning.folds import split_cases
from nnunet_organbench.planning.overrides import PLANS_KEY
from nnunet_organbench.planning.scans import training_scans
from nnunet_organbench.training.guards import exiting_on_bad_input
from nnunet_organbench.training.recipe import RecipeTrainer
from nnunet_organbench.wording import count, listing
from nnunet_organbench.workspace import nnunet_folder

# In a checkpoint's `init_args`: the checkpoints that it descends from, nearest first.
SOURCES_KEY = "organbench_pretrained"


def watch_loading(trainer: RecipeTrainer, tested: Collection[str]) -> Callable[[], None]:
    """Check and note any pretrained weights until the returned function is called.

    Args:
        tested: The cases that this fold will be scored on.
    """
    heads: dict[str, Tensor] = {}

    def before_comparing(_: nn.Module, state: dict[str, Tensor], *__: Any) -> None:
        stack = (frame for frame, _ in traceback.walk_stack(None))
        loader = next((f for f in stack if f.f_code is load_pretrained_weights.__code__), None)
        if loader is None:
            return
        # nnU-Net leaves out only the heads that are named like its own.
        heads.update({name: state.pop(name) for name in _head_names(trainer, state)})
        file = Path(loader.f_locals["fname"]).absolute()
        saved = torch.load(file, map_location="cpu", weights_only=False)  # as nnU-Net just did
        with exiting_on_bad_input():
            _require_fit(file, saved["network_weights"], state, trainer.architecture.label)
            sources = _sources(file, saved.get("init_args", {}))
            dataset = trainer.plans_manager.dataset_name
            trainer.my_init_kwargs[SOURCES_KEY] = [
                source | {"checked": _refuse_leak(file, source, dataset, tested)}
                for source in sources
            ]
        trainer.print_to_log_file(f"Starting from {file}, with new output layers.")

    def before_loading(_: nn.Module, state: dict[str, Tensor], *__: Any) -> None:
        state.update(heads)
        heads.clear()

    hooks = ExitStack()
    hooks.enter_context(trainer.bare_network.register_state_dict_post_hook(before_comparing))
    hooks.enter_context(trainer.bare_network.register_load_state_dict_pre_hook(before_loading))
    return hooks.close


def _head_names(trainer: RecipeTrainer, state: Mapping[str, Tensor]) -> list[str]:
    """Name the weights whose shape depends on the number of classes."""
    sizes = trainer.num_input_channels, trainer.label_manager.num_segmentation_heads + 1
    wider = trainer.build_network_architecture(
        trainer.plans_manager, trainer.configuration_manager, *sizes
    ).state_dict()
    return [name for name in state if wider[name].shape != state[name].shape]


def _require_fit(
    file: Path, saved: Mapping[str, Tensor], own: Mapping[str, Tensor], label: str
) -> None:
    for name, tensor in own.items():
        if name not in saved or saved[name].shape != tensor.shape:
            found = list(saved[name].shape) if name in saved else "missing"
            raise InputError(
                f"{file} does not fit this {label}: {name} is {found} there, and "
                f"{list(tensor.shape)} here. Use weights of the same network, with the same "
                "options, patch and input channels."
            )


def _sources(file: Path, arguments: Mapping[str, Any]) -> list[dict[str, Any]]:
    plans, fold = arguments.get("plans", {}), arguments.get("fold")
    dataset, cases = plans.get("dataset_name"), None
    places = (file.resolve().parents[1], nnunet_folder("preprocessed") / dataset) if dataset else ()
    path = next((place / SPLITS for place in places if (place / SPLITS).is_file()), None)
    splits = read_splits(path) if path else []
    if dataset and fold == "all":
        held_out = plans.get(PLANS_KEY, {}).get("held_out", ())
        cases = sorted({*split_cases(splits), *training_scans(dataset)} - {*held_out}) or None
    elif fold in range(len(splits)):
        cases = splits[fold]["train"]  # type: ignore[index]
    own = {"file": str(file), "sha256": sha256(file), "dataset": dataset, "fold": fold}
    return [own | {"cases": cases}, *arguments.get(SOURCES_KEY, ())]


def _refuse_leak(
    file: Path, source: Mapping[str, Any], dataset: str, tested: Collection[str]
) -> bool:
    """Raise `InputError` if `source` trained on a tested scan. Returns False if we cannot tell."""
    if source["cases"] is None:
        return False
    known, leaked = True, {*source["cases"]} & {*tested}
    if source["dataset"] != dataset:
        theirs, ours = training_scans(source["dataset"]), training_scans(dataset)
        seen = {theirs[case] for case in source["cases"] if case in theirs}
        known, leaked = bool(seen and ours), {case for case in tested if ours.get(case) in seen}
    if leaked:
        raise InputError(
            f"{file} has learnt from fold {source['fold']} of {source['dataset']}, which trained "
            f"on {count(len(leaked), 'case')} that this fold is scored on "
            f"({listing(sorted(leaked), 3)}). The scores would be too good. Use weights that have "
            "not seen these cases, such as those of the same fold."
        )
    return known
