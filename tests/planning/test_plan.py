import json
import multiprocessing
import shutil

import nibabel as nib
import numpy as np
import pytest
from nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor import (
    DatasetFingerprintExtractor,
)
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from sklearn.model_selection import KFold

from nnunet_organbench import InputError, plan, workspace
from nnunet_organbench.cli.main import main
from nnunet_organbench.files import read_json, write_bytes, write_json
from nnunet_organbench.planning import fingerprint
from nnunet_organbench.planning.fingerprint import SAMPLES
from nnunet_organbench.planning.raw import read_raw_dataset
from tests.odd_files import break_checksum
from tests.tiny import DATASET, replan


@pytest.fixture
def raw(planned):
    return planned / "nnUNet_raw" / DATASET


@pytest.fixture
def preprocessed(planned):
    return planned / "nnUNet_preprocessed" / DATASET


def pretend_trained(root, trainer="nnUNetTrainerPlainUNet"):
    model = root / "nnUNet_results" / DATASET / f"{trainer}__nnUNetPlans__3d_fullres"
    (model / "fold_0").mkdir(parents=True)
    (model / "fold_0" / "checkpoint_latest.pth").touch()
    shutil.copy(root / "nnUNet_preprocessed" / DATASET / "nnUNetPlans.json", model / "plans.json")
    return model


def edit_json(path, change):
    content = read_json(path)
    change(content)
    write_json(path, content)


@pytest.mark.parametrize("name", ["3d_fullres", "3d_fullres_iso"])
def test_preprocessed_cases_are_stock_nnunets(raw, preprocessed, name):
    plans = PlansManager(str(preprocessed / "nnUNetPlans.json"))
    files = (
        [str(raw / "imagesTr/synthetic_001_0000.nii.gz")],
        str(raw / "labelsTr/synthetic_001.nii.gz"),
    )
    image, labels, _ = DefaultPreprocessor(False).run_case(
        *files, plans, plans.get_configuration(name), str(raw / "dataset.json")
    )
    stored = nnUNetDatasetBlosc2(str(preprocessed / f"nnUNetPlans_{name}")).load_case(
        "synthetic_001"
    )

    np.testing.assert_allclose(stored[0][:], image, atol=1e-5)
    np.testing.assert_array_equal(stored[1][:], labels)


def test_the_folds_are_nnunets_seeded_ones(preprocessed):
    expected = KFold(2, shuffle=True, random_state=12345).split(range(4))

    assert [fold["val"] for fold in read_json(preprocessed / "splits_final.json")] == [
        [f"synthetic_{case:03d}" for case in held_out] for _, held_out in expected
    ]


def test_a_rerun_redoes_only_what_is_missing_and_keeps_the_users_own(planned, preprocessed):
    own = {"inherits_from": "3d_fullres", "batch_size": 7}
    edit_json(preprocessed / "nnUNetPlans.json", lambda p: p["configurations"].update(mine=own))
    edit_json(preprocessed / "splits_final.json", list.reverse)
    splits = (preprocessed / "splits_final.json").read_text()
    folder = preprocessed / "nnUNetPlans_3d_fullres"
    (folder / "synthetic_002.pkl").unlink()
    before = {file: file.stat().st_mtime_ns for file in folder.iterdir()}

    assert replan(planned)["configurations"]["mine"] == own
    assert (preprocessed / "splits_final.json").read_text() == splits
    redone = {file.name for file in folder.iterdir() if before.get(file) != file.stat().st_mtime_ns}
    assert redone == {"synthetic_002.pkl", "synthetic_002.b2nd", "synthetic_002_seg.b2nd"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"epochs": 3}, "epochs"),
        ({"precision": "fp32"}, "precision"),
        ({"patch": [16, 16, 32]}, "patch_size"),
        ({"networks": {"plain_unet": {"base_features": 6}}}, "the network's options"),
    ],
)
def test_what_a_trained_model_depends_on_cannot_change(planned, preprocessed, change, named):
    model = pretend_trained(planned)
    before = (preprocessed / "nnUNetPlans.json").read_text()

    with pytest.raises(InputError, match=rf"{model.name} \(would change: {named}[^$]*--name"):
        replan(planned, **change)
    assert (preprocessed / "nnUNetPlans.json").read_text() == before
    assert plan(DATASET, planned / "tiny.toml", name="Second").is_file()


def test_what_nothing_depends_on_can_change(planned):
    assert replan(planned, epochs=7)["organbench"]["overrides"]["recipe"]["epochs"] == 7
    pretend_trained(planned)
    plans = replan(planned, epochs=7, networks={"segresnet": {"init_filters": 6}})

    assert plans["organbench"]["overrides"]["networks"]["segresnet"] == {"init_filters": 6}


def test_preprocessed_data_keeps_its_spacing(planned):
    (planned / "other.toml").write_text("[configurations.3d_fullres]\nspacing = [9, 9, 9]")

    with pytest.raises(InputError, match=r"nnUNetPlans_3d_fullres \(would change: spacing\)"):
        plan(DATASET, planned / "other.toml")


def test_preprocessed_data_is_not_trusted_without_its_plans(planned, preprocessed):
    (preprocessed / "nnUNetPlans.json").unlink()

    with pytest.raises(InputError, match="the plans that made it are gone"):
        replan(planned)


def test_a_corrected_label_map_is_noticed(planned, raw):
    shutil.copy(raw / "labelsTr/synthetic_000.nii.gz", raw / "labelsTr/synthetic_001.nii.gz")

    with pytest.raises(InputError, match="the raw files"):
        replan(planned)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[recipe]\nepoch = 3", "recipe: unknown key 'epoch'. Did you mean 'epochs'?"),
        ("[configurations.3d_iso]", "Did you mean '3d_fullres_iso'?"),
        ("[networks.swinunetr]", "Did you mean 'swin_unetr'?"),
        ("[networks.swin_unetr]\nfeaturesize = 24", "Did you mean 'feature_size'?"),
        ("[recipe]\nepochs = 0", "recipe.epochs: Input should be greater than 0"),
        ('name = "a__b"', "name: "),
        ("folds = ", "not valid TOML"),
        ("seeds = [1, 1]", "a seed comes twice"),
        ("holdout = 20", "holdout: Input should be less than 1"),
        ("[variants.a]\nepochs = 1", "variants.a.base: Field required"),
        ("[variants.a]\nbase = 'unet'", "[variants.a]: base: unknown network 'unet'"),
        ("[variants.unetr]\nbase = 'unetr'", "has the name of a network"),
        ("[variants.a_seed1]\nbase = 'unetr'", "or end it with _seed"),
        ("[variants.a]\nbase = 'unetr'\noptimiser = 'sgd'", "Did you mean 'optimizer'?"),
        ("[variants.a]\nbase = 'unetr'\nbatch_size = 4", "unknown key 'batch_size'"),
        ("[variants.a]\nbase = 'unetr'\nnum_heads = 7", "[variants.a]: hidden_size = 768"),
        ("[variants.a]\nbase = 'unetr'\nadam_epsilon = 1", 'Add optimizer = "adamw"'),
        ("[variants.a]\nbase = 'unetr'\nloss_weights = 'inverse'", 'give "inverse_volume"'),
        ("[variants.a]\nbase = 'unetr'\nloss_weights = {liver = 0}", "a weight above 0"),
        ("[variants.a]\nbase = 'unetr'\nloss_weights = {livr = 2}", "Did you mean 'liver'?"),
    ],
)
def test_a_faulty_overrides_file_gives_one_line(planned, capsys, text, message):
    (planned / "bad.toml").write_text(text)

    assert main(["plan", "-d", "901", "--overrides", str(planned / "bad.toml")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "bad.toml" in line
    assert message in line


@pytest.mark.parametrize("kind", ["raw", "preprocessed", "results"])
def test_an_unset_path_gives_one_line(planned, monkeypatch, capsys, kind):
    monkeypatch.delenv(f"nnUNet_{kind}")

    assert main(["plan", "-d", "901"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"export nnUNet_{kind}=" in line


def test_a_fork_of_nnunet_is_named(monkeypatch):
    monkeypatch.setattr(workspace, "version", lambda name: "2.1.1")

    with pytest.raises(InputError, match=r"nnunetv2 2\.1\.1 is installed"):
        plan(901)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-2000])


def test_the_fingerprint_is_nnunets_and_passes_over_hidden_files(planned, raw, monkeypatch):
    extractor = DatasetFingerprintExtractor(901, 1)
    extractor.num_foreground_voxels_for_intensitystats = 10**5
    monkeypatch.setattr(fingerprint, "SAMPLES", 10**5)
    monkeypatch.setattr(
        "multiprocessing.get_context", lambda _: multiprocessing.context.ForkContext()
    )
    extractor.run(overwrite_existing=True)
    (raw / "imagesTr/._synthetic_001_0000.nii.gz").touch()
    folder = planned / "nnUNet_preprocessed" / DATASET
    shutil.rmtree(folder / "organbench")

    ours = fingerprint.fingerprint(read_raw_dataset(DATASET), workers=2)

    assert json.dumps(ours) == json.dumps(read_json(folder / "dataset_fingerprint.json"))
    assert DatasetFingerprintExtractor(901).num_foreground_voxels_for_intensitystats == SAMPLES


def rewrite_labels(raw, change):
    path = raw / "labelsTr/synthetic_001.nii.gz"
    image = nib.load(path)
    nib.save(change(nib.Nifti1Image(np.asarray(image.dataobj), image.affine)), path)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda raw: (raw / "labelsTr/synthetic_001.nii.gz").unlink(), "001.nii.gz is missing"),
        (lambda raw: (raw / "imagesTr/synthetic_001.nii.gz").touch(), "not named CASE_0000"),
        (
            lambda raw: cut_short(raw / "imagesTr/synthetic_001_0000.nii.gz"),
            "001_0000.nii.gz cannot be read",
        ),
        (lambda raw: (raw / "imagesTr/synthetic_001_0001.nii.gz").touch(), "one too many"),
        (lambda raw: (raw / "imagesTr/synthetic_001_0000.nii.gz").unlink(), "numTraining is 4"),
        (lambda raw: rewrite_labels(raw, lambda i: i.slicer[1:]), "not on the grid"),
        (
            lambda raw: rewrite_labels(raw, lambda i: nib.Nifti1Image(i.dataobj * 2, i.affine)),
            "holds the id 12",
        ),
        (
            lambda raw: write_json(raw / "splits_final.json", [{"train": [], "val": []}]),
            "differs from",
        ),
    ],
)
def test_faulty_raw_data_is_named_before_any_work(planned, raw, harm, message):
    harm(raw)

    with pytest.raises(InputError, match=message):
        replan(planned)


def test_a_split_that_leaks_is_refused(planned, preprocessed):
    edit_json(preprocessed / "splits_final.json", lambda s: s[1]["train"].append(s[1]["val"][0]))

    with pytest.raises(InputError, match="fold 1 both trains and validates"):
        replan(planned)


def test_a_ct_whose_checksum_fails_is_named(planned, raw):
    break_checksum(raw / "imagesTr/synthetic_001_0000.nii.gz")

    with pytest.raises(InputError, match=r"001_0000\.nii\.gz cannot be read"):
        replan(planned)


def test_a_change_to_any_byte_is_noticed_and_the_digest_of_0_2_0_still_holds(workspace):
    raw = workspace / "nnUNet_raw" / DATASET
    for name in ("imagesTr/a_0000.nii", "labelsTr/a.nii"):
        write_bytes(raw / name, bytes(300_000))
    labels = {"labels": {"background": 0, "liver": 1}, "numTraining": 1, "file_ending": ".nii"}
    write_json(raw / "dataset.json", {"channel_names": {"0": "CT"}, **labels})
    before = read_raw_dataset(DATASET).digests

    write_bytes(raw / "imagesTr/a_0000.nii", bytes(150_000) + b"1" + bytes(149_999))

    after = read_raw_dataset(DATASET).digests
    assert before["data"] == after["data"] == "43e7d7cb5e0f3aaf"
    assert before["content"] != after["content"]


def test_plans_of_0_2_0_gain_the_checksums_and_keep_their_data(planned, preprocessed):
    expected = read_json(preprocessed / "nnUNetPlans.json")
    edit_json(preprocessed / "nnUNetPlans.json", lambda p: p["organbench"].pop("content"))
    shutil.rmtree(preprocessed / ".organbench")
    pretend_trained(planned)

    assert replan(planned) == expected


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (
            "nnUNetPlans.json",
            lambda plans: plans["configurations"]["3d_fullres"].update(batch_size=5),
            r"was edited \(3d_fullres.batch_size\)",
        ),
        ("dataset.json", lambda d: d.update(note="mine"), "dataset.json, which changed"),
    ],
)
def test_edits_among_the_preprocessed_files_are_kept(planned, preprocessed, file, change, message):
    edit_json(preprocessed / file, change)
    before = {path: path.read_bytes() for path in preprocessed.glob("*.json")}

    with pytest.raises(InputError, match=message):
        replan(planned, batch_size=3)
    assert {path: path.read_bytes() for path in preprocessed.glob("*.json")} == before


def test_only_an_unedited_reference_is_copied_again(planned, raw, preprocessed, monkeypatch):
    monkeypatch.setattr(fingerprint, "SAMPLES", 10**4)
    first, second, third = (f"synthetic_00{number}.nii.gz" for number in range(3))
    copies = preprocessed / "gt_segmentations"
    shutil.copy(raw / "labelsTr" / first, copies / third)
    with pytest.raises(InputError, match=f"{third}, which changed"):
        replan(planned)

    (copies / third).unlink()
    shutil.copy(raw / "labelsTr" / first, raw / "labelsTr" / second)
    for folder in preprocessed.glob("nnUNetPlans_*"):
        shutil.rmtree(folder)
    replan(planned)
    assert (copies / second).read_bytes() == (copies / first).read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"channel_names": 1}, "channel_names"),
        ({"dataset": {"a": "b"}}, "dataset.a"),
        ({"labels": {"background": 0, "liver": 10**12}}, "liver|skips label 1"),
        ({"labels": {"background": 0, "all": [1, 2, 3, 4, 5, 6]}}, "nnU-Net refuses"),
    ],
)
def test_a_faulty_description_is_named(planned, raw, change, message):
    edit_json(raw / "dataset.json", lambda description: description.update(change))

    with pytest.raises(InputError, match=message):
        replan(planned)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("mm", [1e-3, 1e6])
def test_a_spacing_past_the_limits_is_refused_before_any_case(planned, preprocessed, mm):
    (planned / "bad.toml").write_text(f"[configurations.3d_fullres]\nspacing = {[mm] * 3}")

    with pytest.raises(InputError, match="spacing"):
        plan(DATASET, planned / "bad.toml", name="Other")
    assert not any(preprocessed.glob("Other*"))
