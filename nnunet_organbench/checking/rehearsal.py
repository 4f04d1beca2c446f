"""A real trainer on a synthetic data set, in the child's scratch folder."""

from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from batchgeneratorsv2.transforms.utils.random import RandomTransform
from nnunetv2.training.dataloading.nnunet_dataset import comp_blosc2_params, nnUNetDatasetBlosc2

from nnunet_organbench.checking.specimens import build, phantom
from nnunet_organbench.engine.parts import Engine
from nnunet_organbench.engine.trials import Job
from nnunet_organbench.networks.recompute import Recompute
from nnunet_organbench.planning.overrides import PLANS_FORMAT, PLANS_KEY
from nnunet_organbench.training.recipe import RecipeTrainer
from nnunet_organbench.workspace import nnunet_folder

_DATASET = "Dataset000_Rehearsal"


class Rehearsal(RecipeTrainer):
    """Trains the job's network on the engine that it is given."""

    job: Job
    every_transform = False

    def build_network_architecture(  # type: ignore[override]
        self, plans_manager: Any, *_: Any
    ) -> Any:
        return build(self.job)

    def get_training_transforms(self, *arguments: Any, **options: Any) -> ComposeTransforms:
        transforms = super().get_training_transforms(*arguments, **options)
        for member in transforms.transforms:
            inner = getattr(member, "transform", member)
            if isinstance(inner, GaussianBlurTransform):
                inner.benchmark = False  # It would first spend minutes on timing itself.
            if self.every_transform and isinstance(member, RandomTransform):
                # We draw the noise's values later than nnU-Net does, so equal seeds give others.
                member.apply_probability = float("Noise" not in type(inner).__name__)
            if self.every_transform and hasattr(inner, "p_rotation"):
                inner.p_rotation = inner.p_scaling = 0.5
        return transforms


def rehearse(job: Job, engine: Engine, recompute: Recompute = Recompute.NOTHING) -> Rehearsal:
    """Return an initialised trainer, without loaders."""
    batches = job.batches
    labels = {"background": 0} | {f"organ {n}": ids for n, ids in enumerate(batches["labels"])}
    labels |= {} if batches["ignore"] is None else {"ignore": batches["ignore"]}
    description = {
        "channel_names": dict.fromkeys(map(str, range(job.channels)), "CT"),
        "labels": labels,
        "regions_class_order": batches["regions_class_order"],
    }
    highest = max(int(np.max(ids)) for ids in labels.values())
    configuration = {
        **{key: batches[key] for key in ("batch_size", "batch_dice", "use_mask_for_norm")},
        "data_identifier": _write_cases(job.channels, tuple(job.patch), highest),
        "patch_size": job.patch,
        "architecture": None,
    }
    plans = {
        "dataset_name": _DATASET,
        "plans_name": "rehearsal",
        "label_manager": "LabelManager",
        "configurations": {"only": configuration},
        "continue_training": False,
        PLANS_KEY: {"format": PLANS_FORMAT, "overrides": {}},
    }
    trainer = Rehearsal(plans, "only", "all", description, torch.device(job.device))
    trainer.device = torch.device(job.device)  # nnU-Net takes every card for the first
    trainer.job, trainer.engine, trainer.recompute = job, engine, recompute
    trainer.initialize()
    return trainer


@cache
def _write_cases(channels: int, patch: tuple[int, ...], highest_label: int) -> str:
    """Write one preprocessed case that is larger than nnU-Net's crop, and name its folder."""
    parent = nnunet_folder("preprocessed") / _DATASET
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(dir=parent))
    shape = [round(1.75 * edge) for edge in patch]
    images, labels = phantom(1, channels, shape, highest_label + 1)
    image, seg = images[0].numpy(), labels.numpy().astype(np.int16)
    centre = np.array([[0, *(edge // 2 for edge in shape)]])
    blocks, chunks = comp_blosc2_params(image.shape, patch, image.itemsize)
    layout = {"chunks": chunks, "blocks": blocks}
    nnUNetDatasetBlosc2.save_case(
        image, seg, {"class_locations": {1: centre}}, str(folder / "case"), **layout
    )
    return folder.name
