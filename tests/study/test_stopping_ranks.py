"""Stopping a step that has ranks, which here are stand-ins that take a second to save."""

import sys
from concurrent.futures import ThreadPoolExecutor

from nnunet_organbench.study.launcher import Launcher, Outcome
from nnunet_organbench.study.steps import Step
from tests.tiny import wait_until

RANKS = """
import multiprocessing, pathlib, signal, sys, time

def rank(path):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    path.with_suffix(".ready").touch()
    signal.sigwait([signal.SIGTERM])
    time.sleep(1)
    path.with_suffix(".saved").touch()

def main():
    paths = [pathlib.Path(sys.argv[1], str(number)) for number in range(2)]
    ranks = [multiprocessing.get_context("fork").Process(target=rank, args=[p]) for p in paths]
    for each in ranks:
        each.start()
    for each in ranks:
        each.join()
    raise RuntimeError("process 0 terminated with exit code 143")
"""


def test_every_rank_saves_before_the_step_ends(tmp_path):
    (tmp_path / "ranks.py").write_text(RANKS)
    (about := tmp_path / "ranks-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: ranks\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[console_scripts]\nranks = ranks:main\n")
    path = {"PYTHONPATH": ":".join([str(tmp_path), *sys.path])}
    step = Step(
        name="s", arguments=("ranks", str(tmp_path)), folder=tmp_path, environment=path, gpus=2
    )
    launcher = Launcher()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(launcher.run, step, 1, {})
        wait_until(lambda: len([*tmp_path.glob("*.ready")]) == 2 or running.done())
        launcher.stop()

        assert running.result() is Outcome.STOPPED
    assert len([*tmp_path.glob("*.saved")]) == 2
