"""What installing the package gives, and what importing it must not cost."""

import os
import pkgutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import nnunet_organbench
from nnunet_organbench.discovery import register_trainers
from nnunet_organbench.networks.table import ARCHITECTURES

ROOT = Path(__file__).parents[1]
HOOK = "nnunet_organbench_discovery"
FIND = """
from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name as find
for name in sys.argv[1:]:
    assert find(name).__name__ == name
print(os.environ["nnUNet_extTrainer"])
"""


def python(code, *arguments, flags=(), **variables):
    others = {name: value for name, value in os.environ.items() if name != "nnUNet_extTrainer"}
    command = [sys.executable, "-P", *flags, "-c", f"import os, sys\n{code}", *arguments]
    done = subprocess.run(command, env=others | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_stock_nnunet_finds_the_ten_beside_a_users_own(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer\n"
        "class Mine(nnUNetTrainer): pass"
    )
    names = ["Mine", *(architecture.trainer for architecture in ARCHITECTURES.values())]

    folders = python(FIND, *names, nnUNet_extTrainer=str(tmp_path)).split(os.pathsep)

    assert folders[0] == str(tmp_path)
    assert len(folders) == 2


def test_the_wheel_brings_its_trainers_and_presets(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        tops = {name.partition("/")[0] for name in archive.namelist() if "dist-info" not in name}
    code = f"""
import site
site.addsitedir({str(tmp_path / "site")!r})
from nnunet_organbench.discovery import bundled_folder
assert os.path.isfile(bundled_folder("plans") + "/studies/amos.toml")
assert os.path.isfile(bundled_folder("evaluation") + "/labels/amos.toml")
print(os.environ["nnUNet_extTrainer"] + "/organbench_trainers.py")
"""

    trainers = Path(python(code, flags=["-S"]))

    assert trainers.is_relative_to(tmp_path)
    assert trainers.is_file()
    assert tops == {"nnunet_organbench", f"{HOOK}.pth", f"{HOOK}.start"}
    # Python 3.15 and later call what the second file names, in place of the first (PEP 829).
    entry_point = (tmp_path / f"site/{HOOK}.start").read_text().strip()
    assert pkgutil.resolve_name(entry_point) is register_trainers


def test_evaluation_and_help_import_neither_torch_nor_nnunet():
    code = """
from nnunet_organbench import compare, evaluate, score_arrays
from nnunet_organbench.cli.main import COMMANDS
for name in COMMANDS:
    __import__(f"nnunet_organbench.cli.{name}")
print(sorted({"torch", "nnunetv2"} & sys.modules.keys()))
"""
    assert python(code) == "[]"


def test_a_studys_status_needs_no_torch():
    assert python("import nnunet_organbench.study.status; print('torch' in sys.modules)") == "False"


@pytest.mark.parametrize("name", nnunet_organbench.__all__)
def test_every_exported_name_loads(name):
    assert getattr(nnunet_organbench, name).__name__ == name
