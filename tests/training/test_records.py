"""A fold's record says what really ran, and the fairness check reads it."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from nnunetv2.run.run_training import maybe_load_checkpoint
from nnunetv2.training.lr_scheduler.polylr import PolyLRScheduler

from nnunet_organbench import OrganBenchTrainer
from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.io.checksums import sha256
from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.planning import overrides, variants
from nnunet_organbench.planning.dependents import changes
from nnunet_organbench.planning.json_files import resolved
from nnunet_organbench.training.fairness import compare_folders, compare_runs
from nnunet_organbench.training.logs import logged_curves
from nnunet_organbench.training.runs import read_run
from tests.tiny import DATASET, make_trainer

STORED = Path(__file__).parents[1] / "stored/format-1/model"


def trainer_of(root, key, *, classes=0, fold=0, dataset=DATASET, **methods):
    """Make a trainer with `classes` more than the data set has."""
    kind = type(f"Own_{key}", (OrganBenchTrainer,), {"architecture": ARCHITECTURES[key], **methods})
    folder = root / "nnUNet_preprocessed" / dataset
    plans, description = (read_json(folder / f"{name}.json") for name in ("nnUNetPlans", "dataset"))
    description["labels"] |= {f"extra {n}": len(description["labels"]) + n for n in range(classes)}
    grid = ARCHITECTURES[key].configuration
    trainer = kind(plans | {"dataset_name": dataset}, grid, fold, description, torch.device("cpu"))
    trainer.logger.plot_progress_png = lambda folder: None
    return trainer


def train(trainer):
    trainer.run_training()
    return Path(trainer.output_folder)


@pytest.fixture
def uncounted(monkeypatch):
    """Counting a step's memory takes most of the time that a trainer needs to start."""
    monkeypatch.setattr("nnunet_organbench.training.room.step_bytes", lambda *_, **__: 0)


def test_an_optimiser_defined_in_our_own_package_is_recorded_and_unfair(planned, uncounted):
    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.network.parameters(), 1e-4)
        return optimizer, PolyLRScheduler(optimizer, 1e-4, self.num_epochs)

    configure_optimizers.__module__ = "nnunet_organbench.training.adam"
    plain = train(make_trainer())
    own = train(trainer_of(planned, "plain_unet", configure_optimizers=configure_optimizers))

    start = "Not a fair comparison: the runs differ in "
    findings = compare_folders({"A": plain.parent, "B": own, "C": planned}).findings
    assert [finding.removeprefix(start) for finding in findings] == [
        "optimiser: SGD for A; Adam for B.",
        "learning rate: 0.01 for A; 0.0001 for B.",
        "weight decay: 3e-05 for A; 0 for B.",
        "what their trainers replace with code of their own: nothing for A; the optimiser for B.",
    ]
    declared = compare_runs({"A": [plain], "B": [own]}, declared=["B"])
    assert declared.findings == ()
    assert "optimiser Adam in place of SGD; learning rate 0.0001 in" in declared.departures["B"]


def test_a_recipe_key_that_older_plans_lack_counts_with_its_default(monkeypatch):
    class Recipe(overrides.Recipe):
        clipping: float = 12

    class Overrides(overrides.Overrides):
        recipe: Recipe = Recipe()

    class RunRecipe(overrides.RunRecipe, Recipe):
        pass

    monkeypatch.setattr(overrides, "Overrides", Overrides)
    monkeypatch.setattr(variants, "RunRecipe", RunRecipe)
    old, new = (read_json(STORED / "plans.json") for _ in range(2))

    for clipping, expected in ((12, []), (1, ["clipping"])):
        new["organbench"]["overrides"]["recipe"]["clipping"] = clipping
        assert changes(old, new, "3d_fullres", "nnUNetTrainerPlainUNet") == expected


def test_a_record_of_format_1_is_compared_with_the_recipe_of_its_time(tmp_path):
    later = Path(shutil.copytree(STORED, tmp_path / "model")) / "fold_0"
    record = read_json(later / "organbench.json")
    record["conditions"] |= {"optimiser": "SGD", "warm-up epochs": 5, "momentum": 0.99}
    write_json(later / "organbench.json", record)

    assert compare_runs({"Old": [STORED / "fold_0"], "New": [later]}).findings == (
        "Not a fair comparison: the runs differ in warm-up epochs: 0 for Old; 5 for New.",
    )


def test_a_stored_variant_on_stock_plans_opens():
    (model,) = (STORED.parents[1] / "variant-1").iterdir()
    plans, run = read_json(model / "plans.json"), read_run(model / "fold_0")

    recipe = variants.stored_recipe(plans, resolved(plans, "adam_seed1"))
    assert (recipe.optimizer, recipe.learning_rate) == ("adamw", 3e-4)
    assert (run.variant, run.seed, run.configuration) == ("adam", 1, "3d_fullres")
    assert run.curves["train_loss"] == [2.08042, 2.04779]
    assert "optimiser AdamW in place of SGD" in compare_folders({"A": model}).departures["A"]


def test_the_logs_of_a_resumed_stock_fold_give_each_epoch_once(tmp_path):
    def log(name, day, *epochs):
        lines = []
        for epoch, loss in epochs:
            lines += [f"Epoch {epoch} ", "Current learning rate: 1e-05 "]
            if loss is not None:
                dice = "Pseudo dice [np.float32(0.25), np.float32(nan), 0.75] "
                lines += [f"train_loss {loss} ", "val_loss nan ", dice, "Epoch time: 1800.0 s "]
        text = "".join(f"2025-{day} 10:00:00.5: {line}\n" for line in lines)
        (tmp_path / f"training_log_2025_{name}.txt").write_text(text)

    log("9_30", "09-30", (0, -0.1), (1, -0.2), (2, -0.3))
    log("10_1", "10-01", (1, -0.4), (2, None))
    (tmp_path / "debug.json").write_text(json.dumps({"num_epochs": "3"}))

    curves = logged_curves(tmp_path)
    assert (curves["train_loss"], curves["pseudo_dice"]) == ([-0.1, -0.4], [0.5, 0.5])
    assert curves["learning_rate"] == [1e-5, 1e-5]
    assert (read_run(tmp_path).hours, read_run(tmp_path).epochs) == (1, 3)


def saved_start(trainer, file):
    trainer.initialize()
    trainer.save_checkpoint(str(file))
    return str(file)


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_pretrained_weights_with_other_classes_load_but_for_the_heads(planned, uncounted, key):
    source, target = trainer_of(planned, key, classes=2), trainer_of(planned, key)
    file = saved_start(source, planned / "start.pth")

    maybe_load_checkpoint(target, False, False, file)

    theirs, ours = source.network.state_dict(), target.network.state_dict()
    heads = [name for name in ours if theirs[name].shape != ours[name].shape]
    assert 0 < len(heads) <= 10
    assert all(torch.equal(ours[name], theirs[name]) for name in ours.keys() - heads)


def test_pretrained_weights_are_recorded_and_passed_on(planned, uncounted, capsys):
    file = saved_start(trainer_of(planned, "plain_unet"), planned / "start.pth")
    trainer = make_trainer()
    maybe_load_checkpoint(trainer, False, False, file)
    fold = train(trainer)
    train(make_trainer(resume=True))

    source = {"file": file, "sha256": sha256(Path(file)), "dataset": DATASET, "fold": 0}
    assert read_run(fold).pretrained == [source | {"checked": True}]
    fairness = compare_runs({"Old": [STORED / "fold_0"], "New": [fold]})
    assert any("starting weights: random for Old; pretrained for" in f for f in fairness.findings)
    assert fairness.notes == (f"New started from weights that were trained on {DATASET}.",)

    saved = torch.load(fold / "checkpoint_final.pth", weights_only=False)
    saved["init_args"]["plans"]["dataset_name"] = "Dataset902_Elsewhere"
    torch.save(saved, planned / "later.pth")
    with pytest.raises(SystemExit, match="2"):
        maybe_load_checkpoint(make_trainer(fold=1), False, False, str(planned / "later.pth"))
    assert f"has learnt from fold 0 of {DATASET}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("key", "fold", "dataset", "message"),
    [
        ("plain_unet", 1, DATASET, "trained on 2 cases that this fold is scored on"),
        ("plain_unet", "all", DATASET, "trained on 2 cases that this fold is scored on"),
        ("plain_unet", 1, "Dataset902_Copy", "fold 1 of Dataset902_Copy, which trained on 2"),
        ("resenc_m", 0, DATASET, "does not fit this nnU-Net"),
    ],
)
def test_weights_that_leak_or_do_not_fit_get_one_line(
    planned, uncounted, capsys, key, fold, dataset, message
):
    for kind in ("raw", "preprocessed") if dataset != DATASET else ():
        shutil.copytree(planned / f"nnUNet_{kind}" / DATASET, planned / f"nnUNet_{kind}" / dataset)
    file = saved_start(trainer_of(planned, key, fold=fold, dataset=dataset), planned / "start.pth")

    with pytest.raises(SystemExit, match="2"):
        maybe_load_checkpoint(make_trainer(), False, False, file)

    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
