"""The final validation, against nnU-Net's own."""

import json
import pickle
import re
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch
import torch.distributed as dist
from nnunetv2.evaluation.evaluate_predictions import compute_metrics, load_summary_json
from nnunetv2.imageio.nibabel_reader_writer import NibabelIOWithReorient
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.label_handling.label_handling import LabelManager
from torch.nn.parallel import DistributedDataParallel

from nnunet_organbench import InputError, predict
from nnunet_organbench.engine.parts import STOCK
from nnunet_organbench.inference.export import Export
from nnunet_organbench.inference.summary import write_summary
from nnunet_organbench.io.written import Written
from nnunet_organbench.planning import fingerprint
from nnunet_organbench.training.record import validated_checkpoint
from tests.inference.models import agreement, labels_of, write_model
from tests.odd_files import ODD_HEADERS
from tests.tiny import DATASET, make_trainer, replan


def untrained(seed=0, fold=0):
    torch.manual_seed(seed)
    trainer = make_trainer(fold=fold)
    trainer.initialize()
    trainer.inference_allowed_mirroring_axes, trainer._weights = (2,), "final"
    return trainer, Path(trainer.output_folder, "validation")


def visible(folder):
    return {path.name for path in folder.glob("[!.]*")}


def inodes(folder):
    """Link each map aside, so that a new file cannot get its number."""
    for path in folder.glob("*.nii.gz"):
        if path.stat().st_nlink == 1:
            (folder.parent / f"link-{path.stat().st_ino}").hardlink_to(path)
    return [path.stat().st_ino for path in sorted(folder.glob("*.nii.gz"))]


def test_the_files_are_nnunets(planned, monkeypatch):
    trainer, folder = untrained()
    monkeypatch.setattr("nnunetv2.training.nnUNetTrainer.nnUNetTrainer.default_num_processes", 1)
    nnUNetTrainer.perform_actual_validation(trainer, True)
    stock = folder.rename(planned / "stock")

    for engine, share in ((trainer.prediction_engine, 0.98), (STOCK, 0.999)):
        trainer.prediction_engine = engine
        trainer.perform_actual_validation(True)

        assert visible(folder) == visible(stock) | {"organbench.json"}
        for path in stock.glob("*.nii.gz"):
            assert agreement(labels_of(path), labels_of(folder / path.name)) > share
        assert trainer.bare_network.deep_supervision

    # With nnU-Net's maps in place, the summary is nnU-Net's in every value.
    shutil.copytree(stock, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.json"))
    references = Path(trainer.preprocessed_dataset_folder_base, "gt_segmentations")
    maps = [path.name for path in folder.glob("*.nii.gz")]
    write_summary(references, Written(folder), maps, trainer.label_manager)
    ours, theirs = ((each / "summary.json").read_text() for each in (folder, stock))
    rounded = {"parse_float": lambda text: round(float(text), 9)}
    np.testing.assert_equal(json.loads(ours, **rounded), json.loads(theirs, **rounded))


@pytest.mark.parametrize("ids", [{"a": 1, "b": 2, "c": 3}, {"a": [1, 2], "b": 2, "c": 3}])
def test_counts_are_nnunets_with_regions_an_ignore_label_and_an_absent_organ(tmp_path, ids):
    labels = LabelManager({"background": 0, **ids, "ignore": 4}, [1, 2, 3])
    regions = labels.foreground_regions if labels.has_regions else labels.foreground_labels
    rng = np.random.default_rng(0)
    for side, values, turn in (("true", [0, 1, 2, 4], 1), ("predicted", [0, 1, 2], -1)):
        image = nib.Nifti1Image(rng.choice(values, (5, 6, 7)).astype(np.uint8), np.eye(4))
        (tmp_path / side).mkdir()
        nib.save(image.as_reoriented([[0, turn], [1, 1], [2, 1]]), tmp_path / side / "a.nii.gz")
    files = [tmp_path / side / "a.nii.gz" for side in ("true", "predicted")]

    write_summary(tmp_path / "true", Written(tmp_path / "predicted"), ["a.nii.gz"], labels)

    summary = load_summary_json(tmp_path / "predicted/summary.json")
    stock = compute_metrics(*map(str, files), NibabelIOWithReorient(), regions, 4)
    np.testing.assert_equal(summary["metric_per_case"], [stock])
    np.testing.assert_equal(summary["mean"], stock["metrics"])
    assert np.isnan(summary["foreground_mean"]["Dice"])


def test_a_killed_validation_resumes_but_never_with_other_weights(planned, monkeypatch):
    trainer, folder = untrained()
    write = Export.write

    def killed_after_one_case(validating):
        def once(export):
            if any(folder.glob("*.nii.gz")):
                raise KeyboardInterrupt
            write(export)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Export, "write", once)
            validating.perform_actual_validation(True)
        assert validated_checkpoint(folder.parent) is None
        return inodes(folder)

    [first] = killed_after_one_case(trainer)
    trainer.perform_actual_validation(True)
    finished = inodes(folder)
    assert (len(finished), finished[0]) == (2, first)

    trainer.perform_actual_validation()  # as --val does: anew, and the probabilities still hold
    assert not {*inodes(folder)} & {*finished}
    assert len([*folder.glob("*.npz")]) == 2

    [other] = killed_after_one_case(untrained(seed=1)[0])
    assert len([*folder.glob("*.npz")]) == 1
    trainer.perform_actual_validation()
    assert other not in inodes(folder)
    assert not any(folder.glob("*.npz"))
    assert validated_checkpoint(folder.parent) == "final"


def test_a_saved_checkpoint_predicts_the_labels_that_it_was_validated_with(planned):
    trainer = make_trainer()
    trainer.run_training()
    trainer.load_checkpoint(f"{trainer.output_folder}/checkpoint_best.pth")  # as --val_best does
    trainer.perform_actual_validation()
    images, out = planned / "nnUNet_raw" / DATASET / "imagesTr", planned / "out"

    predict(images, out, trainer.output_folder_base, checkpoint="checkpoint_best.pth", device="cpu")

    assert validated_checkpoint(Path(trainer.output_folder)) == "best"
    first, _ = Path(trainer.output_folder).glob("validation/*.nii.gz")
    assert agreement(labels_of(first), labels_of(out / first.name)) == 1


def test_a_cascades_first_stage_is_left_to_nnunet(planned, monkeypatch):
    trainer, folder = untrained()
    trainer.configuration_manager.configuration["next_stage"] = "3d_fullres_iso"
    calls = []
    monkeypatch.setattr(nnUNetTrainer, "perform_actual_validation", lambda _, p: calls.append(p))

    trainer.perform_actual_validation(True)

    assert (calls, visible(folder)) == ([True], {"organbench.json"})


def validate_rank(rank, root):
    trainer, _ = untrained(fold="all")
    dist.init_process_group("gloo", f"file://{root}/store", rank=rank, world_size=2)
    trainer.is_ddp, trainer.local_rank = True, rank
    trainer.network = DistributedDataParallel(trainer.network)
    trainer.print_to_log_file = lambda *words: print(*words, file=log, flush=True)
    with (root / f"{rank}.log").open("w") as log:
        trainer.perform_actual_validation()
    dist.destroy_process_group()


def test_two_ranks_share_the_cases_that_are_left(planned, monkeypatch):
    monkeypatch.setenv("ORGANBENCH_ENGINE", "stock")  # With OpenMP, Numba refuses to run in a fork.
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    trainer, folder = untrained(fold="all")
    trainer.perform_actual_validation()
    alone = (folder / "summary.json").read_text()
    for path in (folder / "organbench.json", *sorted(folder.glob("*.nii.gz"))[1:]):
        path.unlink()

    torch.multiprocessing.start_processes(validate_rank, (planned,), 2, start_method="fork")

    logs = [(planned / f"{rank}.log").read_text() for rank in range(2)]
    assert [re.findall(r"predicting synthetic_00(.)", log) for log in logs] == [["1", "3"], ["2"]]
    assert (folder / "summary.json").read_text() == alone


def correct(path):
    image = nib.load(path)
    nib.save(nib.Nifti1Image(np.ones(image.shape, np.uint8), image.affine), path)
    return path.read_bytes()


def as_0_2_0_left_it(folder):
    weights = json.loads((folder / ".organbench/origin.json").read_text())["weights"]
    (folder / ".weights.json").write_text(json.dumps({"weights": weights}))
    shutil.rmtree(folder / ".organbench")
    (folder / "organbench.json").write_text('{"checkpoint": "final"}')


@pytest.mark.parametrize("history", [lambda folder: None, as_0_2_0_left_it])
def test_other_weights_replace_the_maps_unless_one_was_corrected(planned, history, capsys):
    trainer, folder = untrained()
    trainer.perform_actual_validation(True)
    history(folder)
    first, second = sorted(folder.glob("*.nii.gz"))
    corrected, earlier = correct(first), second.read_bytes()
    other, _ = untrained(seed=1)

    with pytest.raises(SystemExit, match="2"):
        other.perform_actual_validation()
    assert f"holds {first.name}, " in capsys.readouterr().err
    assert (first.read_bytes(), validated_checkpoint(folder.parent)) == (corrected, "final")

    first.unlink()
    other.perform_actual_validation()
    assert second.read_bytes() != earlier
    assert not any(folder.glob("*.npz"))


def test_odd_headers_plan_and_validate_as_plain_ones_do(planned, monkeypatch):
    monkeypatch.setattr(fingerprint, "SAMPLES", 10**4)
    raw, folder = planned / "nnUNet_raw" / DATASET, untrained()[1]

    def validated():
        for kind in ("preprocessed", "results"):
            shutil.rmtree(planned / f"nnUNet_{kind}")
        plans = replan(planned)
        untrained(fold="all")[0].perform_actual_validation()
        return plans, sorted(folder.parents[1].glob("fold_all/validation/*.nii.gz"))

    expected = [*map(labels_of, validated()[1])]
    for case, kind in enumerate(("acdc", "metres", "microns", "other_qform")):
        for path in raw.glob(f"*Tr/synthetic_00{case}*"):
            nib.save(ODD_HEADERS[kind](nib.load(path)), path)
    sitk.WriteImage(sitk.ReadImage(path := raw / "labelsTr/synthetic_000.nii.gz"), path)  # redrawn

    plans, maps = validated()

    assert plans["image_reader_writer"] == "SimpleITKIOWithReorient"
    assert plans["configurations"]["3d_fullres"]["spacing"] == pytest.approx([16, 10, 10])
    for path, labels in zip(maps[:3], expected, strict=False):
        assert agreement(labels_of(path), labels) > 0.999
    for path, image in zip(maps, sorted(raw.glob("imagesTr/*")), strict=True):
        np.testing.assert_array_equal(nib.load(path).affine, nib.load(image).affine)
        assert nib.load(path).header["xyzt_units"] == nib.load(image).header["xyzt_units"]


def test_a_validation_folder_is_refused_for_other_predictions(planned):
    trainer, folder = untrained()
    trainer.perform_actual_validation()
    images = planned / "nnUNet_raw" / DATASET / "imagesTr"

    with pytest.raises(InputError, match="kept for another job"):
        predict(images, folder, write_model(planned / "other"), device="cpu")


def test_a_model_that_0_2_0_planned_in_metres_can_be_validated(planned):
    preprocessed = planned / "nnUNet_preprocessed" / DATASET
    for path in preprocessed.glob("gt_segmentations/*"):
        nib.save(ODD_HEADERS["metres"](nib.load(path)), path)
        file = preprocessed / "nnUNetPlans_3d_fullres" / path.name.replace(".nii.gz", ".pkl")
        _, as_read = NibabelIOWithReorient().read_seg(str(path))
        file.write_bytes(pickle.dumps(pickle.loads(file.read_bytes()) | as_read))
    trainer, folder = untrained()

    trainer.perform_actual_validation()

    units = {nib.load(path).header.get_xyzt_units()[0] for path in folder.glob("*.nii.gz")}
    assert (units, validated_checkpoint(folder.parent)) == ({"meter"}, "final")
