"""Ensembles, against the mean of their members' own probabilities and against nnU-Net's."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nnunetv2.postprocessing.remove_connected_components import (
    remove_all_but_largest_component_from_segmentation,
)

from nnunet_organbench import InputError
from nnunet_organbench.inference import ensemble
from nnunet_organbench.inference.manifest import MANIFEST, origin_of, read_manifest
from nnunet_organbench.io.predictions import recorded_origin
from nnunet_organbench.io.written import Written
from tests.inference.models import (
    REGIONS,
    agreement,
    blobs,
    description,
    labels_of,
    stock_plans,
    write_images,
    write_model,
)
from tests.inference.test_geometry import TURNS, run
from tests.inference.test_geometry import ensemble as nnunet_ensemble


def probabilities(folder, case):
    return np.load(folder / f"{case}.npz")["probabilities"]


def write_manifest(folder, **content):
    folder.mkdir(exist_ok=True)
    (folder / MANIFEST).write_text(json.dumps(content))
    return folder


@pytest.fixture
def pair(tmp_path):
    """Two models of one grid, and a scan."""
    models = [
        write_model(tmp_path / name, stock_plans(patch_size=patch), folds=(0, 1))
        for name, patch in (("a", [8, 12, 16]), ("b", [8, 8, 8]))
    ]
    return write_images(tmp_path / "in", x=blobs((9, 8, 7))), models


@pytest.mark.parametrize(("turns", "in_ram"), [(TURNS, 2**31), (TURNS[::11], 0)])
def test_it_is_the_mean_of_its_members_in_every_orientation(tmp_path, monkeypatch, turns, in_ram):
    monkeypatch.setattr(ensemble, "BYTES_IN_RAM", in_ram)
    image = blobs((9, 8, 7))
    cases = {f"c{n:02d}": image.as_reoriented(turn) for n, turn in enumerate(turns)}
    images, upright = write_images(tmp_path / "in", **cases), write_images(tmp_path / "up", a=image)
    plans = stock_plans(), stock_plans((2, 0, 1), "SimpleITKIO", spacing=[2.5, 1.5, 3.0])
    models = [write_model(tmp_path / f"model{n}", each) for n, each in enumerate(plans)]
    options = {"orientation": "LIA", "save_probabilities": True, "quality": False}
    for number, model in enumerate(models):
        run(upright, tmp_path / str(number), model, **options)
    mean = np.mean([probabilities(tmp_path / str(n), "a") for n in range(2)], axis=0)

    maps = run(images, tmp_path / "out", models[:: 1 if in_ram else -1], **options)

    assert len(np.unique(mean.argmax(0))) > 2
    for path, turn, (name, case) in zip(maps, turns, cases.items(), strict=True):
        expected = nib.apply_orientation(mean.T, turn)
        np.testing.assert_allclose(probabilities(tmp_path / "out", name).T, expected, atol=1e-6)
        np.testing.assert_array_equal(labels_of(path), expected.argmax(-1))
        np.testing.assert_allclose(nib.load(path).affine, case.affine, atol=1e-4)


@pytest.mark.parametrize("engine", ["fast", "stock"])
@pytest.mark.parametrize("labels", [{}, REGIONS])
def test_on_one_grid_it_is_nnunets_ensemble(pair, tmp_path, monkeypatch, engine, labels):
    monkeypatch.setenv("ORGANBENCH_ENGINE", engine)
    images, models = pair
    folders = [tmp_path / f"of_{model.name}" for model in models]
    for model, folder in zip(models, folders, strict=True):
        if labels:
            plans = json.loads((model / "plans.json").read_text())
            write_model(model := model.with_suffix(".r"), plans, description() | labels)
        run(images, folder, model, save_probabilities=True)

    [ours] = run(images, tmp_path / "out", [m.with_suffix(".r") if labels else m for m in models])

    theirs = nnunet_ensemble(folders, "x", folders[0], tmp_path / "merged")
    assert labels_of(ours).any()
    np.testing.assert_array_equal(labels_of(ours), theirs.dataobj)


def test_each_organ_comes_from_the_members_that_weigh_for_it(pair, tmp_path):
    images, models = pair
    members = [
        {"folder": "../a", "weights": {"a": 1, "b": 3}},
        {"folder": "../b", "weights": {"c": 2, "b": 1}},
    ]
    best = write_manifest(tmp_path / "best", members=members)
    for model in (*models, best):
        run(images, tmp_path / f"of_{model.name}", model, save_probabilities=True)

    first, second, ours = (probabilities(tmp_path / f"of_{n}", "x") for n in ("a", "b", "best"))
    organs = np.stack([first[1], (3 * first[2] + second[2]) / 4, second[3]])
    expected = np.concatenate([np.maximum(1 - organs.sum(0), 0)[None], organs])
    np.testing.assert_allclose(ours, expected / expected.sum(0), atol=1e-6)
    np.testing.assert_array_equal(labels_of(tmp_path / "of_best/x.nii.gz"), ours.argmax(0).T)
    a, b, both = (
        pd.read_csv(tmp_path / f"of_{n}/quality.csv").agreement for n in ("a", "b", "best")
    )
    np.testing.assert_allclose(both, [a[0], (3 * a[1] + b[1]) / 4, b[2]], atol=1e-4)


def test_a_fold_of_an_ensemble_predicts_listed_cases(pair, tmp_path):
    images, models = pair
    both = write_manifest(tmp_path / "both", members=[{"folder": str(m)} for m in models])

    [path] = run({"held out": [images / "x_0000.nii.gz"]}, tmp_path / "out", both, folds=[1])

    [expected] = run(images, tmp_path / "same", models, folds=1)
    assert path.name == "held out.nii.gz"
    np.testing.assert_array_equal(labels_of(path), labels_of(expected))
    checksums = Written(path.parent).checksums
    origin = origin_of(read_manifest(both), checksums, [1], mirroring=False)
    assert origin == recorded_origin(path.parent) != origin_of(read_manifest(both), checksums, [0])


def test_filters_are_nnunets_and_make_another_origin(pair, tmp_path):
    images, model = write_images(tmp_path / "in", x=blobs()), pair[1][0]
    [raw] = run(images, tmp_path / "raw", model)
    expected = labels_of(raw)
    for ids in ([1, 3], [2]):
        expected = remove_all_but_largest_component_from_segmentation(expected, ids)

    [filtered] = run(images, tmp_path / "out", model, keep_largest=[["a", "c"], "b"])

    assert (expected != labels_of(raw)).any()
    np.testing.assert_array_equal(labels_of(filtered), expected)
    with pytest.raises(InputError, match="was predicted with"):
        run(images, tmp_path / "out", model, continue_prediction=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"format": 2}, "newer nnunet-organbench"),
        ({"members": []}, "members"),
        (
            {"members": [{"folder": "../a", "weights": {"a": 1, "b": 1}}]},
            "no member a weight for c",
        ),
        ({"members": [{"folder": "../a", "weights": {"d": 1}}]}, "unknown organ 'd'"),
        ({"members": [{"folder": "../a"}], "keep_largest": [["d"]]}, "unknown organ 'd'"),
        ({"members": [{"folder": "../a"}, {"folder": "../other"}]}, "different labels"),
    ],
)
def test_an_ensemble_that_makes_no_sense_is_named(pair, tmp_path, content, message):
    swapped = {"labels": {"background": 0, "b": 1, "a": 2, "c": 3}}
    write_model(tmp_path / "other", dataset_json=description() | swapped)

    with pytest.raises(InputError, match=message):
        run(pair[0], tmp_path / "out", write_manifest(tmp_path / "odd", **content))
    assert not (tmp_path / "out").exists()


def test_a_stored_manifest_opens_whole(tmp_path):
    stored = Path(__file__).parents[1] / "stored"
    manifest = read_manifest(stored / "manifest-1")
    assert manifest.members[1].weights == {"liver": 2}
    assert (manifest.members[1].orientation, manifest.volumes_ml["liver"].most) == ("LAS", 0.002)

    [ours] = run(stored / "format-1/images", tmp_path / "out", stored / "manifest-1")

    steps = [["liver", "stomach"], "liver"]
    [alone] = run(
        stored / "format-1/images", tmp_path / "a", stored / "format-1/model", keep_largest=steps
    )
    assert agreement(labels_of(ours), labels_of(alone)) > 0.999
