"""`organbench predict`: a folder of images to a folder of label maps."""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import torch
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_organbench.datasets.images import list_images
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import user_path
from nnunet_organbench.inference.cases import open_window, predict_cases
from nnunet_organbench.inference.choosing import engine_for
from nnunet_organbench.inference.devices import find_device
from nnunet_organbench.inference.images import preprocessed
from nnunet_organbench.inference.model import TrainedModel, channel_names, load_model
from nnunet_organbench.inference.outputs import SETTINGS_KEY, open_folder
from nnunet_organbench.io.predictions import Predictions, model_origin
from nnunet_organbench.io.written import Written
from nnunet_organbench.planning.json_files import read_description, read_plans
from nnunet_organbench.progress import progress as showing_progress
from nnunet_organbench.wording import count
from nnunet_organbench.workspace import require_supported_nnunet

_NEEDED = {"spacing", "resampling_fn_probabilities", "resampling_fn_probabilities_kwargs"}


def predict(
    images: str | Path,
    out: str | Path,
    model: str | Path,
    *,
    folds: Sequence[int | str] | int | str | None = None,
    checkpoint: str = "checkpoint_final.pth",
    device: str | torch.device = "cuda",
    step_size: float = 0.5,
    mirroring: bool = True,
    save_probabilities: bool = False,
    continue_prediction: bool = False,
    num_parts: int = 1,
    part_id: int = 0,
    preprocessing_workers: int = 3,
    export_workers: int = 3,
    sum_on_device: bool = True,
    progress: bool = True,
) -> list[Path]:
    """Predict every case in a folder, as `nnUNetv2_predict` does.

    Args:
        images: Holds `CASE_0000.nii.gz`, and so on for further channels.
        model: The model's folder, which holds `plans.json` and `fold_*`.
        folds: By default all numbered folds that were trained, or else the fold `all`.
        continue_prediction: Keep the label maps in `out` that this model made from these images.
        num_parts, part_id: Take every `num_parts`th case, starting with number `part_id`.
        sum_on_device: False adds up logits in RAM even if they would fit on the GPU.

    Returns:
        The label map of each case in this part.

    Raises:
        InputError: For bad cases, once all the others are written.
    """
    require_supported_nnunet()
    if not 0 < step_size <= 1:
        raise InputError(f"-step_size is {step_size}. Give a number above 0 and at most 1.")
    if not 0 <= part_id < num_parts:
        raise InputError(f"-part_id is {part_id}. Count from 0, and stay below -num_parts.")
    if min(preprocessing_workers, export_workers) < 0:
        raise InputError("-npp and -nps count threads. Give 0 or more.")
    images, out, model = (user_path(path).absolute() for path in (images, out, model))
    device = find_device(device)
    trained = _load(model, [folds] if isinstance(folds, int | str) else folds, checkpoint)
    trained = trained if mirroring else replace(trained, mirror_axes=())
    listed = list_images(images, trained.ending)
    found, faults = listed.cases, [*map(listed.stray_fault, listed.strays)]
    part = list(found)[part_id::num_parts]
    written = Written(out, "Give another folder with -o")
    origin = model_origin(
        model,
        trained.weights,
        checkpoint,
        written.checksums,
        step_size=step_size,
        mirroring=mirroring,
    )
    name = "/".join(model.resolve().parts[-2:])
    predictions = Predictions(written, trained.ending, origin, found, model=name)
    arguments = {
        "list_of_lists_or_source_folder": str(images),
        "output_folder_or_list_of_truncated_output_files": str(out),
        "save_probabilities": save_probabilities,
        "overwrite": not continue_prediction,
        "num_parts": num_parts,
        "part_id": part_id,
        SETTINGS_KEY: {"model": name, **origin},
    }
    left = open_folder(predictions, trained, part, arguments)

    channels = len(channel_names(trained.dataset_json))
    odd = {case: listed.channel_faults(case, channels) for case in left}
    faults += [fault for each in odd.values() for fault in each]
    todo = [case for case in left if not odd[case]]
    print(
        f"Predicting {len(todo)} of {count(len(found), 'case')} on {device} with {model.name}, "
        f"fold{'s' * (len(trained.weights) > 1)} {', '.join(trained.weights)} ({checkpoint})",
        flush=True,
    )

    engine = engine_for(trained, device, len(todo), step_size)
    predictions.notes["engine"] = engine.as_json()

    def pass_over(fault: str) -> None:
        faults.append(fault)
        print(f"Skipped: {fault}", file=sys.stderr)
        advance(1)

    with (
        closing(
            preprocessed(trained, predictions, todo, pass_over, workers=preprocessing_workers)
        ) as cases,
        showing_progress("Predicting", len(todo) * progress) as advance,
    ):
        with ThreadPoolExecutor(1) as pool:  # a GPU starts up while the first case is read
            window = pool.submit(
                open_window, trained, device, engine, step=step_size, sum_on_device=sum_on_device
            )
            begun = chain(iter([*islice(cases, 1)]), cases)
        try:
            predict_cases(
                trained,
                window.result(),
                begun,
                advance,
                save_probabilities=save_probabilities,
                workers=max(1, export_workers),
            )
        except InputError as error:
            faults.append(str(error))
    written.checksums.save()
    if faults:
        advice = "Not every case was predicted. Fix these and add --continue_prediction:"
        raise InputError("\n".join([advice, *faults]))
    return [out / f"{case}{trained.ending}" for case in part]


def _load(model: Path, folds: Sequence[int | str] | None, checkpoint: str) -> TrainedModel:
    """Read a model, and name a setting that its plans lack before any case needs it."""
    if plans := read_plans(model / "plans.json"):
        read_description(model / "dataset.json")
        if "label_manager" in plans and PlansManager(plans).label_manager_class is None:
            raise InputError(
                f"{model / 'plans.json'} names {plans['label_manager']}, which this nnU-Net lacks. "
                "Install the nnU-Net that it was trained with."
            )
    try:
        trained = load_model(model, folds, checkpoint)
        if missing := _NEEDED - trained.configuration.configuration.keys():
            raise KeyError(min(missing))
    except KeyError as error:
        raise InputError(
            f"{model / 'plans.json'} lacks {error}. Restore the file that it was trained with."
        ) from error
    return trained
