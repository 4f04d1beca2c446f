"""A folder of predictions, with a stand-in for the network."""

import hashlib
import json
import os
import random
from contextlib import suppress
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from nnunet_organbench import InputError
from nnunet_organbench.io import checksums
from nnunet_organbench.io.predictions import Predictions, State, recorded_origin
from nnunet_organbench.io.written import Owner, Written

CASES = "abcd"
EDIT = 99


def save(path, *values):
    nib.save(nib.Nifti1Image(np.uint8([[values]]), np.eye(4)), path)


def values_of(path):
    return np.ravel(nib.load(path).dataobj).tolist()


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for case in CASES:
        Path(case).write_text("0")


def job(model, cases=CASES, **notes):
    images = {case: [Path(case)] for case in cases}
    return Predictions(Written(Path("out")), ".nii", {"weights": model}, images, **notes)


def write(folder, case, probabilities=False):
    """A map holds the number of its model and of its image."""
    values = folder.origin["weights"], int(Path(case).read_text())
    others = [lambda path: path.write_text(str(values))] * 2 * probabilities
    folder.output(case).write(lambda path: save(path, *values), *others)


def run(folder, part=CASES, *, keep=False, probabilities=False, most=None):
    todo = folder.begin(part, probabilities=probabilities, keep=keep)
    for case in todo[:most]:
        write(folder, case, probabilities)
    return todo


@pytest.mark.parametrize("seed", range(12))
def test_no_history_loses_a_users_file_or_mixes_two_models(seed):
    rng, theirs = random.Random(seed), {}
    run(job(1), most=2)
    for step in range(25):
        case, action = rng.choice(CASES), rng.choices("RRRREDI")[0]
        path = Path(f"out/{case}.nii")
        if action == "E":
            save(path, EDIT, step)
            theirs[path] = path.read_bytes()
        elif action == "D":
            for each in [*theirs, path]:
                each.unlink(missing_ok=True)
            theirs.clear()
        elif action == "I":
            Path(case).write_text(str(step))
        else:
            model, most = rng.choice((1, 2)), rng.choice((None, None, 1))
            part = CASES[rng.randrange(2) :: rng.choice((1, 2))]
            flags = {flag: rng.random() < 0.5 for flag in ("keep", "probabilities")}
            with suppress(InputError):
                run(job(model), part, most=most, **flags)
                for case in part if most is None else ():
                    if (path := Path(f"out/{case}.nii")) not in theirs:
                        assert values_of(path) == [model, int(Path(case).read_text())]

        assert {path: path.read_bytes() for path in theirs} == theirs
        model = recorded_origin(Path("out"))["weights"]
        assert {values_of(path)[0] for path in Path("out").glob("*.nii")} <= {model, EDIT}
        assert all(path.read_text().startswith(f"({model},") for path in Path("out").glob("*.npz"))


def test_each_case_has_its_state_and_its_provenance():
    Path("e").write_text("0")
    run(job(1, engine={"norm": "fast"}), most=3)
    save("out/a.nii", EDIT)
    Path("b").write_text("1")
    save("out/d.nii", EDIT)

    folder = job(1, "abcde", engine="another")

    states = [State.EDITED, State.STALE, State.CURRENT, State.FOREIGN, State.MISSING]
    assert [*map(folder.state, "abcde")] == states
    assert job(2).state("c") is State.STALE
    record = json.loads(Path("out/.organbench/files/c.nii.json").read_text())
    assert record["sha256"] == hashlib.sha256(Path("out/c.nii").read_bytes()).hexdigest()
    assert record["source"]["images"] == [hashlib.sha256(b"0").hexdigest()]
    assert record["notes"]["engine"] == {"norm": "fast"}
    assert record["writer"].startswith("nnunet-organbench ")


def test_a_copied_folder_goes_on():
    run(job(1), most=3)
    Path("out").rename("old")
    for path in Path("old").rglob("*.*"):
        if path.is_file():
            (copy := Path("out", *path.parts[1:])).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())

    assert run(job(1), keep=True) == ["d"]


def test_another_model_may_not_drop_cases_that_it_cannot_predict():
    run(job(1))

    with pytest.raises(InputError, match="holds c and d, predicted with weights 1, not 2"):
        run(job(2, "ab"), "ab")
    job(2, "ab").discard_stale()
    assert run(job(2, "ab"), "ab") == ["a", "b"]


def test_a_run_stops_writing_once_another_model_has_the_folder():
    run(first := job(1), most=1)
    run(job(2), most=1)

    with pytest.raises(InputError, match="another model has taken"):
        write(first, "b")
    assert [path.name for path in Path("out").glob("*.nii")] == ["a.nii"]


def test_a_file_saved_during_the_run_is_kept():
    run(folder := job(1), most=0)
    save("out/a.nii", EDIT)

    with pytest.raises(InputError, match=r"a\.nii, which organbench has no record"):
        write(folder, "a", probabilities=True)
    assert (values_of("out/a.nii"), [*Path("out").glob("*.npz")]) == ([EDIT], [])


def test_a_kill_between_a_record_and_its_file_leaves_the_case_to_do(monkeypatch):
    run(job(1))
    Path("a").write_text("1")
    replace = Path.replace

    def killed(path, target):
        if target.name == "a.nii":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", killed)
        write(job(1), "a")
    assert run(job(1), keep=True) == ["a"]


@pytest.mark.parametrize("text", ["", "[1]", "{}", '{"format": 1}', '{"format": "x"}'])
def test_a_damaged_record_leaves_its_file_alone(text):
    run(job(1))
    Path("out/.organbench/files/a.nii.json").write_text(text)

    assert job(1).state("a") is State.FOREIGN


def test_a_link_that_leads_nowhere_is_someones_file():
    Path("link").symlink_to("unmounted")

    assert Written(Path()).owner("link") is Owner.OTHER


def test_a_remembered_checksum_gives_way_to_an_edit_that_keeps_the_size_and_date(monkeypatch):
    monkeypatch.setattr(checksums, "_SETTLED_NS", 0)
    path, then = Path("a").absolute(), Path("a").stat()
    sums = checksums.Checksums(Path("sums.json"))
    sums(path)
    sums.save()
    with monkeypatch.context() as patch:
        patch.delattr(checksums, "_sha256_once")
        assert checksums.Checksums(Path("sums.json"))(path) == hashlib.sha256(b"0").hexdigest()

    while path.stat().st_ctime_ns == then.st_ctime_ns:
        path.write_text("1")
        os.utime(path, ns=(then.st_atime_ns, then.st_mtime_ns))

    assert checksums.Checksums(Path("sums.json"))(path) == hashlib.sha256(b"1").hexdigest()
