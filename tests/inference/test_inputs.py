"""Scans under any name and in any format, models in zips, and stock models' orientation."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from nnunetv2.model_sharing.model_export import export_pretrained_model

from nnunet_organbench import InputError
from nnunet_organbench.cli.main import main
from nnunet_organbench.inference.manifest import MANIFEST
from nnunet_organbench.inference.scans import find_scans
from nnunet_organbench.io.privacy import Key
from nnunet_organbench.io.readers.formats import open_volume
from tests.inference.models import (
    blobs,
    description,
    labels_of,
    stock_plans,
    write_images,
    write_model,
)
from tests.inference.test_geometry import TURNS, lps, run

IMAGE = blobs((9, 8, 7))


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


@pytest.mark.parametrize(
    ("reader", "ending"), [("NibabelIOWithReorient", ".nii.gz"), ("SimpleITKIO", ".nrrd")]
)
def test_every_format_and_name_gives_one_map_on_its_own_grid(tmp_path, reader, ending):
    model = write_model(tmp_path / "model", stock_plans(reader=reader), description(1, ending))
    images = write_images(tmp_path / "in", first=lps(IMAGE))
    names = "a b.nii", "b.v2.nrrd", "c_0000.mha", "d.mhd", "e.nhdr", "f_0007.hdr", "g.nii.gz"
    for name in names:
        sitk.WriteImage(sitk.ReadImage(images / "first_0000.nii.gz"), images / name)
    (images / "g.nii.gz").rename(images / "G.NII.GZ")

    maps = run(images, tmp_path / "out", model)

    cases = ["G", "a b", "b.v2", "c", "d", "e", "f_0007", "first"]
    assert [path.name for path in maps] == [case + ending for case in cases]
    assert voxels(maps[-1]).any()
    for path in maps:
        np.testing.assert_array_equal(voxels(path), voxels(maps[-1]), path.name)
        np.testing.assert_allclose(open_volume(path).grid.affine, lps(IMAGE).affine, atol=1e-4)


@pytest.mark.parametrize(
    ("files", "given", "channels", "expected"),
    [
        ("amos_0004.nii amos_0005.nii", ".", 1, {"amos_0004": None, "amos_0005": None}),
        ("s_0000.nii s_0001.nii.gz", ".", 1, {"s_0000": None, "s_0001": None}),  # on two grids
        ("s_0000.nii s_0001.nii", ".", 1, {"s": "one too many"}),
        ("s_0000.nii s_0001.nii", "s_0001.nii", 1, {"s_0001": None}),
        ("s_0000.nii s_0001.nii t_0000.nii", "s_0000.nii", 2, {"s": None}),
        ("s_0001.nii", ".", 2, {"s": "s_0000 is missing"}),
        ("s.nii s_0000.nii t.nii", ".", 1, {"s": "would all be the case s", "t": None}),
        ("s.nii s.nii.gz", ".", 1, {"s": "would all be the case s"}),
    ],
)
def test_files_become_cases_or_say_why_not(tmp_path, files, given, channels, expected):
    for name in files.split():
        nib.save(blobs((2, 2, len(name))), tmp_path / name)

    cases = find_scans([tmp_path / given], channels, Key()).cases

    assert cases.keys() == expected.keys()
    for name, fault in expected.items():
        assert fault in cases[name].fault if fault else cases[name].fault is None


@pytest.fixture
def exported(workspace, monkeypatch):
    """nnU-Net's own zip of two configurations, in a folder with no nnU-Net variables."""
    monkeypatch.chdir(workspace)
    for name in ("3d_fullres", "3d_lowres"):
        folder = Path(f"nnUNet_results/Dataset007_Stock/nnUNetTrainer__nnUNetPlans__{name}")
        write_model(folder, stock_plans(reader="SimpleITKIO"), mirror_axes=None)
        (folder / "fold_0/validation").mkdir()
        for file in ("dataset_fingerprint.json", "fold_0/validation/summary.json"):
            (folder / file).write_text("{}")
        (folder / "fold_0/progress.png").touch()
    for name, grids in {"one": ("3d_lowres",), "two": ("3d_fullres", "3d_lowres")}.items():
        export_pretrained_model(7, f"{name}.zip", grids, folds=(0,))
    for kind in ("raw", "preprocessed", "results"):
        monkeypatch.delenv(f"nnUNet_{kind}")
    nib.save(IMAGE, "scan.nii")
    return folder


def test_one_command_takes_a_scan_and_nnunets_zip_to_a_map(exported, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    def command(model):
        return main(f"predict -i scan.nii -o out -m {model}".split())

    assert command("one.zip") == 0

    assert "on this CPU: less than a minute left" in capsys.readouterr().out
    [expected] = run("scan.nii", "plain", exported)
    np.testing.assert_array_equal(labels_of("out/scan.nii.gz"), labels_of(expected))
    assert Path("out/quality.csv").is_file()
    assert command("two.zip") == 2
    assert "holds 3d_fullres and 3d_lowres. Choose one" in capsys.readouterr().err
    assert command("two.zip -c 3d_lowres --c") == 0
    assert "Predicting 0 of 1" in capsys.readouterr().out


def test_a_bad_zip_is_named_and_nothing_in_it_runs(exported):
    def changed(name, content):
        with zipfile.ZipFile("one.zip") as source, zipfile.ZipFile("bad.zip", "w") as target:
            for entry in source.namelist():
                if not entry.endswith(name):
                    target.writestr(entry, source.read(entry))
            target.writestr(f"{exported.parent.name}/{exported.name}/{name}", content)
        with pytest.raises(InputError) as error:
            run("scan.nii", "out", "bad.zip")
        assert "bad.zip" in str(error.value)
        return str(error.value)

    plans = stock_plans()
    network = plans["configurations"]["3d_fullres"]["architecture"]
    network["_kw_requires_import"].append("nonlin")
    network["arch_kwargs"] |= {"nonlin": "os.mkdir", "nonlin_kwargs": {"path": "ran"}}
    assert "no network or layer" in changed("plans.json", json.dumps(plans))
    flat = json.dumps(stock_plans(patch_size=[8, 8]))
    assert re.search(
        r"-m \S+/bad/Dataset007.*\n.*unzip \S+ -d \S+/bad$", changed("plans.json", flat)
    )
    assert "lead out of it" in changed("../../../ran", "")
    elsewhere = {"members": [{"folder": str(exported.absolute())}]}
    assert "not in it" in changed(MANIFEST, json.dumps(elsewhere))
    assert "damaged or cut short" in changed("fold_0/checkpoint_final.pth", "")
    Path("one.zip").write_bytes(Path("one.zip").read_bytes()[:-30])
    with pytest.raises(InputError, match="cannot be read as a zip"):
        run("scan.nii", "out", "one.zip")
    assert not any(map(Path.exists, map(Path, ("ran", "out"))))


@pytest.mark.parametrize("known_by", ["option", "validation", "manifest"])
def test_a_stock_model_sees_each_scan_as_its_training_images_were_stored(tmp_path, known_by):
    model = write_model(tmp_path / "model", stock_plans((1, 2, 0), "SimpleITKIO"))
    trained = IMAGE.as_reoriented(TURNS[27])
    codes = "".join(nib.aff2axcodes(trained.affine))
    [expected] = run(write_images(tmp_path / "own", a=trained), tmp_path / "plain", model)
    cases = {f"c{n}": IMAGE.as_reoriented(turn) for n, turn in enumerate(TURNS[::13])}
    if known_by == "validation":
        shutil.copytree(expected.parent, model / "fold_0/validation")
    elif known_by == "manifest":
        (model / MANIFEST).write_text(json.dumps({"members": [{"orientation": codes}]}))
    images, given = write_images(tmp_path / "in", **cases), known_by == "option"

    maps = run(images, tmp_path / "out", model, orientation=codes.lower() if given else None)

    for path, case in zip(maps, cases.values(), strict=True):
        np.testing.assert_allclose(nib.load(path).affine, case.affine, atol=1e-4)
        upright = (nib.as_closest_canonical(nib.load(file)).dataobj for file in (path, expected))
        np.testing.assert_array_equal(*upright)


def test_an_unknown_orientation_is_never_guessed(tmp_path, capsys):
    model, out = write_model(tmp_path / "model", stock_plans(reader="NibabelIO")), tmp_path / "out"
    images = write_images(tmp_path / "in", a=IMAGE, b=lps(IMAGE))

    with pytest.raises(InputError, match="a is RAS and b is LPS"):
        run(images, out, model)
    assert not out.exists()

    run(images, out, model, orientation="stored")
    run(images, out, model, orientation="RAS", continue_prediction=True)
    assert "Predicting 1 of 2" in capsys.readouterr().out
    with pytest.raises(InputError, match="predicted with --orientation RAS"):
        run(images / "b_0000.nii.gz", out, model, continue_prediction=True)
    assert "These scans are read as LPS" in capsys.readouterr().out
