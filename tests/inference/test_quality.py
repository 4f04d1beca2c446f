"""`quality.csv`, against the folds' separate predictions and against SciPy."""

import json
from itertools import combinations

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet
from scipy import ndimage

from nnunet_organbench import InputError, predict
from nnunet_organbench.inference import votes
from nnunet_organbench.inference.manifest import Volumes
from nnunet_organbench.inference.model import untrained_model
from nnunet_organbench.inference.quality import Agreement, case_rows
from nnunet_organbench.inference.stock import StockWindow
from nnunet_organbench.inference.training_data import training_volumes
from nnunet_organbench.inference.window import SlidingWindow, mirrorings
from nnunet_organbench.io.readers.formats import open_volume
from tests.inference.models import (
    CPU,
    REGIONS,
    blobs,
    description,
    labels_of,
    write_images,
    write_model,
)
from tests.inference.test_geometry import TURNS, run
from tests.inference.test_window import PATCH, plain_window


def pairwise_dice(maps, ids):
    pairs = combinations([np.isin(each, ids) for each in maps], 2)
    return np.mean(
        [2 * (a & b).sum() / (a.sum() + b.sum()) if (a | b).any() else 1 for a, b in pairs]
    )


@pytest.mark.parametrize(("engine", "labels"), [("fast", {}), ("fast", REGIONS), ("stock", {})])
def test_agreement_is_that_of_the_folds_own_maps_and_costs_no_pass(
    tmp_path, monkeypatch, engine, labels
):
    monkeypatch.setenv("ORGANBENCH_ENGINE", engine)
    model = write_model(tmp_path / "model", None, description() | labels, (0, 1, 2), (1,))
    values = np.asarray(blobs((9, 11, 9)).dataobj) + 1  # on the model's grid, with nothing to crop
    images = write_images(tmp_path / "in", a=nib.Nifti1Image(values, np.diag([2, 2, 2, 1])))
    patches, forward = [], PlainConvUNet.forward
    monkeypatch.setattr(PlainConvUNet, "forward", lambda n, x: patches.extend(x) or forward(n, x))

    def labels_with(name, **options):
        patches.clear()
        return labels_of(*predict(images, tmp_path / name, model, device="cpu", **options))

    plain, passes = labels_with("plain", quality=False), len(patches)
    np.testing.assert_array_equal(labels_with("out"), plain)
    assert len(patches) == passes > 0
    assert not (tmp_path / "plain/quality.csv").exists()

    own = [labels_with(str(fold), folds=fold, quality=False) for fold in range(3)]
    table = pd.read_csv(tmp_path / "out/quality.csv", dtype={"label": str})
    assert (len(table), *{*table.voters}) == (3, "3 folds")
    rounding = 1e-4 if engine == "fast" else 5e-3  # nnU-Net adds up its own maps in float16
    for row in table.itertuples():
        ids = [*map(int, row.label.split())]
        mask = np.isin(plain, ids)
        assert row.agreement == pytest.approx(pairwise_dice(own, ids), abs=rounding)
        assert row.volume_ml == pytest.approx(mask.sum() * 0.008)
        assert row.components == ndimage.label(mask, np.ones((3, 3, 3)))[1]
        assert row.flag == (row.agreement < 0.8) == (row.reason == "the 3 folds disagree")


@pytest.mark.parametrize(("engine", "rounds"), [("fast", 12), ("stock", 3)])
def test_one_folds_mirrorings_vote_on_every_lattice(monkeypatch, engine, rounds):
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    for _ in range(rounds):
        image = rng.standard_normal((1, *rng.integers(2, [16, 9, 9])), np.float32)
        network, axes = torch.nn.Conv3d(1, 3, 3, padding=1), tuple(rng.permutation(3)[:2].tolist())
        model = untrained_model(network, PATCH, 3, axes)
        monkeypatch.setattr(votes, "MOST_VALUES", rng.choice([40, 400, 10**6]))
        window = SlidingWindow([network], PATCH, 3, CPU, mirror_axes=axes, batch_size=3)
        if engine == "stock":
            window = StockWindow(model, CPU, step=0.5, sum_on_device=False)
        poll = votes.Votes(model, image.shape[1:], CPU)

        [*window.slabs(image, float, [poll, poll])]  # as when a batch is repeated

        mirrored = (lambda x, d=d, f=network: f(x.flip(d)).flip(d) for d in mirrorings(axes))
        counted = tuple(slice(None, None, stride) for stride in poll._strides)
        own = [plain_window([each], image, (), 0.5).argmax(0)[counted] for each in mirrored]
        found = [n for n in (1, 2) if any((each == n).any() for each in own)]
        expected = {str(n): pairwise_dice(own, n) for n in found}
        assert poll.agreement({"1": (1,), "2": (2,)}) == pytest.approx(expected)


@pytest.mark.parametrize("turn", TURNS[::5])
def test_flags_name_their_reasons_in_any_orientation(tmp_path, turn):
    names = "kidney_left", "kidney_right", "Parotid_L", "Parotid_R", "liver", "aorta", "spleen", "x"
    labels = np.zeros((12, 10, 8), np.uint8)  # towards the right
    labels[9, 1, 1], labels[2, 1, 1], labels[2, 3, 1], labels[9, 3, 1] = 1, 2, 3, 4
    labels[5, 5, 3], labels[5, 8, 0], labels[8, 8, 5] = 5, 6, 6
    image = nib.Nifti1Image(labels, np.diag([10, 10, 10, 1])).as_reoriented(turn)
    nib.save(image, tmp_path / "a.nii")
    large = Volumes(least=100, most=200, always=True)
    known = dict.fromkeys(names[4:7], large) | {"Parotid_L": Volumes(least=0.1, most=0.2)}

    rows = case_rows(
        np.asarray(image.dataobj).T,
        open_volume(tmp_path / "a.nii"),
        {name: (number,) for number, name in enumerate(names, 1)},
        Agreement({"Parotid_R": 0.0, "aorta": 0.9}, dict.fromkeys(names, "5 folds")),
        known,
        is_unusual=False,
    )

    assert [row["reason"] for row in rows] == [
        *["left and right are on the wrong sides"] * 2,
        "much larger than in training (0.1 to 0.2 ml)",
        "the 5 folds disagree",
        "much smaller than in training (100 to 200 ml)",
        "",  # the border cuts it
        "not found, though every training case has it",
        "",
    ]
    assert [(r["volume_ml"], r["components"], r["cut_by_border"]) for r in rows[4:7]] == [
        *((1, 1, False), (2, 2, True), (0, 0, False))
    ]


def test_training_volumes_come_from_the_folds_validations(tmp_path):
    model = write_model(tmp_path / "model", folds=(0, 1))
    for fold, (edge, counts) in enumerate([(10, (5, 0, 0)), (20, (2, 3, 0))]):
        (folder := model / f"fold_{fold}/validation").mkdir()
        nib.save(blobs((2, 2, 2), (edge, 10, 10)), folder / "c.nii.gz")
        metrics = {str(label): {"n_ref": n} for label, n in enumerate(counts, 1)}
        case = {"prediction_file": "C:\\elsewhere\\c.nii.gz", "metrics": metrics}
        (folder / "summary.json").write_text(json.dumps({"metric_per_case": [case]}))

    assert training_volumes(model) == {
        "a": Volumes(least=4, most=5, always=True),
        "b": Volumes(least=6, most=6),
    }


def test_the_table_follows_the_folders_maps_and_an_edited_one_stays(tmp_path):
    model, out = write_model(tmp_path / "model", folds=(0, 1)), tmp_path / "out"
    images = write_images(tmp_path / "in", **dict.fromkeys(("a", "=b"), blobs((9, 8, 7))))

    def cases(**options):
        run(images, out, model, **options)
        return pd.read_csv(out / "quality.csv").case.unique().tolist()

    assert cases(num_parts=2, part_id=1) == ["a"]
    assert cases(continue_prediction=True) == ["'=b", "a"]
    assert cases(folds=0, num_parts=2, part_id=1) == ["a"]
    (out / "quality.csv").write_text("my notes")
    with pytest.raises(InputError, match=r"quality\.csv, which changed"):
        cases(folds=1)
    assert (out / "quality.csv").read_text() == "my notes"


def test_components_are_scipys_in_thin_and_speckled_organs(tmp_path):
    rng = np.random.default_rng(0)
    nib.save(blobs((2, 2, 2)), tmp_path / "a.nii")
    image, organs = open_volume(tmp_path / "a.nii"), {"a": (1,), "both": (1, 2)}
    for _ in range(300):
        labels = rng.integers(0, 3, rng.integers(1, 6, 3), np.uint8)

        rows = case_rows(labels, image, organs, Agreement({}, {}), {}, is_unusual=False)

        pieces = (ndimage.label(np.isin(labels, i), np.ones((3, 3, 3)))[1] for i in organs.values())
        assert [row["components"] for row in rows] == [*pieces]
