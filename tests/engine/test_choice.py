"""From settings and verdicts to an engine. The verdicts here are made up."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from nnunet_organbench import InputError
from nnunet_organbench.engine import cache, choice
from nnunet_organbench.engine.checker import Checker
from nnunet_organbench.engine.choice import DATA, ENGINE, SCAN, choose, with_compiling
from nnunet_organbench.engine.parts import Engine, Part
from nnunet_organbench.engine.trials import Blueprint, Job, Verdict

TRAINING = Job("training", "cuda:0", Blueprint("net", {}, "mixed", True), 1, 3, [8, 8, 8], {})
ON_CPU = replace(TRAINING, purpose="prediction", device="cpu")
ALL = ["data path", "steps", "layers", "scan"]


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path):
    """Holds `verdicts` to give by part, and the trials that were `run`."""
    machine = SimpleNamespace(verdicts={}, run=[])

    def ask(_, trial):
        machine.run.append(trial)
        return machine.verdicts.get(trial.part, Verdict())

    real = cache.machine
    real.cache_clear()
    monkeypatch.setattr(cache, "machine", lambda device: real("cpu") | {"kind": device[:4]})
    monkeypatch.setattr(Checker, "_ask", ask)
    monkeypatch.setattr(choice, "has_bfloat16", lambda: True)
    monkeypatch.setenv(cache.CACHE, str(tmp_path / "cache"))
    monkeypatch.delenv(ENGINE)
    monkeypatch.delenv("nnUNet_compile", raising=False)
    machine.forget = real.cache_clear
    yield machine
    real.cache_clear()


def chosen(job=TRAINING, **options):
    return choose(job, Checker(print), **options).as_json()


@pytest.mark.parametrize(
    ("variables", "expected", "trials"),
    [
        ({}, ALL, 4),
        ({ENGINE: "auto", DATA: "stock"}, ALL[1:], 3),
        ({ENGINE: " Stock "}, [], 0),
        ({ENGINE: "fast"}, ALL, 0),
        ({ENGINE: "stock", DATA: "fast"}, ["data path"], 0),
    ],
)
def test_only_what_is_not_forced_is_checked(machine, monkeypatch, variables, expected, trials):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    assert (chosen(), len(machine.run)) == (expected, trials)
    assert chosen(replace(TRAINING, device="mps")) == []


@pytest.mark.parametrize(
    ("variable", "value", "hint"), [(ENGINE, "fats", "fast"), (SCAN, "mamba_ssm", "mamba-ssm")]
)
def test_a_mistyped_setting_gets_the_nearest_name(monkeypatch, variable, value, hint):
    monkeypatch.setenv(variable, value)

    with pytest.raises(InputError, match=f"{variable}: .*Did you mean '{hint}'"):
        chosen()


def test_a_repeatable_run_takes_a_slow_part_but_no_wrong_one(machine):
    slow = Verdict("it is slower", {"error": 0, "seconds": 2, "seconds_against": 1}, lasting=False)
    machine.verdicts = {Part.DATA: slow, Part.LAYERS: Verdict("it is off", {"error": 1})}

    assert chosen() == ["steps", "scan"]
    assert chosen(repeatable=True) == ["data path", "steps", "scan"]


def test_mamba_ssm_is_tried_against_our_scan_on_cuda_alone(machine, monkeypatch):
    monkeypatch.setattr(choice, "find_spec", lambda _: True)

    assert chosen() == ["data path", "steps", "layers", "mamba-ssm"]
    *_, rival, layers = machine.run
    assert (rival.on, rival.against) == ({Part.MAMBA_SSM}, {Part.SCAN})
    assert layers.against == {Part.MAMBA_SSM}
    assert "mamba-ssm" not in chosen(ON_CPU)
    monkeypatch.setenv(SCAN, "builtin")
    assert chosen() == ALL


def test_a_missing_mamba_ssm_reports_its_install_command(monkeypatch):
    monkeypatch.setenv(SCAN, "mamba-ssm")
    monkeypatch.setitem(sys.modules, "mamba_ssm.ops.selective_scan_interface", None)

    with pytest.raises(InputError, match=r"pip install .*mamba.*unset ORGANBENCH_SCAN"):
        chosen()


def test_bfloat16_is_not_tried_on_a_cpu_that_lacks_it(machine, monkeypatch):
    monkeypatch.setattr(choice, "has_bfloat16", lambda: False)

    assert {*chosen(ON_CPU)} == {"window", "layers", "scan"}
    assert Part.BFLOAT16 not in {trial.part for trial in machine.run}


def test_bfloat16_is_for_checked_predictions_on_the_cpu_and_never_under_fp32(monkeypatch):
    assert "bfloat16" in chosen(ON_CPU)
    exact = replace(ON_CPU, network=replace(ON_CPU.network, precision="fp32"))
    for job in (exact, replace(ON_CPU, device="cuda"), replace(ON_CPU, purpose="training")):
        assert "bfloat16" not in chosen(job)
    monkeypatch.setenv(ENGINE, "fast")
    assert "bfloat16" not in chosen(ON_CPU)


def test_verdicts_are_kept_until_the_job_or_a_library_changes(machine, monkeypatch):
    machine.verdicts = {Part.STEPS: Verdict("wrong"), Part.DATA: Verdict("busy", lasting=False)}
    assert chosen() == chosen(replace(TRAINING, device="cuda:1")) == ["layers", "scan"]
    assert [trial.part for trial in machine.run[4:]] == [Part.DATA]

    machine.verdicts, machine.run = {}, []
    assert "steps" not in chosen(replace(TRAINING, network=Blueprint("other", {})))
    assert [trial.part for trial in machine.run] == [Part.DATA, Part.LAYERS]
    assert chosen(replace(TRAINING, patch=[8, 8, 16])) == ALL

    real = cache.version
    monkeypatch.setattr(cache, "version", lambda name: real(name) + ".1" * (name == "monai"))
    machine.forget()
    assert chosen() == ALL


def test_a_damaged_verdict_is_checked_again(machine):
    chosen()
    for path in cache.folder().glob("*.json"):
        path.write_text("{")

    assert (chosen(), len(machine.run)) == (ALL, 8)


def test_runs_that_start_together_check_once(machine):
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(lambda _: chosen(), range(4))] == [ALL] * 4
    assert len(machine.run) == 4


def test_a_read_only_home_gives_a_temporary_folder(machine, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv(cache.CACHE, str(tmp_path / "file/cache"))
    monkeypatch.setattr(cache.tempfile, "tempdir", str(tmp_path))

    assert (chosen(), chosen(), len(machine.run)) == (ALL, ALL, 4)
    assert cache.folder().parent == tmp_path


def test_small_predictions_wait_for_no_check_until_they_add_up(machine):
    third = 0.34 * choice.WORTH_A_CHECK["cpu"]

    assert chosen(ON_CPU, voxels=third) == chosen(ON_CPU, voxels=third) == machine.run == []
    assert len(chosen(ON_CPU, voxels=third)) == len(chosen(ON_CPU, voxels=1)) == 4
    assert {trial.job.purpose for trial in machine.run} == {"prediction"}


@pytest.mark.parametrize(
    ("variables", "refused", "options", "compiled"),
    [
        ({}, [], {}, False),
        ({}, [Part.LAYERS], {}, True),
        ({}, [Part.LAYERS, Part.COMPILE], {}, False),  # no compiler
        ({}, [Part.LAYERS], {"obstacle": "batch norms"}, False),
        ({}, [Part.LAYERS], {"nnunet_would": False}, False),
        ({"nnUNet_compile": "true"}, [], {"obstacle": "batch norms"}, True),
        ({ENGINE: "fast"}, [], {}, False),
        ({ENGINE: "stock"}, [Part.COMPILE], {}, True),
    ],
)
def test_stock_layers_are_compiled_as_nnunet_would(
    machine, monkeypatch, variables, refused, options, compiled
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    machine.verdicts = dict.fromkeys(refused, Verdict("wrong"))
    checker = Checker(print)

    engine = with_compiling(
        TRAINING, choose(TRAINING, checker), checker, **{"nnunet_would": True} | options
    )

    assert (Part.COMPILE in engine) == compiled


@pytest.mark.parametrize(
    ("stock_s", "fast_s", "expected"),
    [(0.5, 0.7, {Part.COMPILE}), (0.7, 0.5, {Part.COMPILE, Part.LAYERS}), (2, 2, {Part.LAYERS})],
)
def test_the_thorough_checks_fastest_is_used(stock_s, fast_s, expected):
    engine = Engine.of(Part.LAYERS)
    trials = choice.compiled_trials(TRAINING, engine)
    for trial, seconds in zip(trials, (stock_s, fast_s), strict=True):
        figures = {"seconds": seconds, "seconds_against": 1}
        cache.Entry(trial).write(Verdict("slower" if seconds > 1 else None, figures))

    assert with_compiling(TRAINING, engine, Checker(print), nnunet_would=True).parts == expected
