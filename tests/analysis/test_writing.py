import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from nnunet_organbench import InputError, compare
from nnunet_organbench.analysis.side_tables import read_costs
from nnunet_organbench.analysis.writing import check_options, write_cohorts, write_results
from nnunet_organbench.scoring.scores import Scores
from tests.stats.synthetic import synthetic_cases

SCORES = Scores(synthetic_cases(2, 12, 1))
OTHER = Scores(synthetic_cases(2, 12, 1, seed=1))
TABLES = {"cases.csv", "summary.csv", "tests.csv", "pairs.csv", "verdicts.csv", "provenance.json"}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_a_rerun_removes_our_stale_files_and_keeps_the_users(tmp_path):
    write_results(SCORES, tmp_path)
    (tmp_path / "figures/mine.png").write_text("mine")
    (tmp_path / "tables/overall.tex").write_text("edited")

    write_results(OTHER, tmp_path, report=False)

    assert set(contents(tmp_path)) == TABLES | {"figures/mine.png", "tables/overall.tex"}
    assert json.loads((tmp_path / "provenance.json").read_text())["format_version"] == 1


def test_cohort_folders_go_when_their_cohort_does(tmp_path):
    write_cohorts({"a": SCORES, "b": OTHER}, tmp_path, report=False)
    write_cohorts({"a": SCORES}, tmp_path, report=False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "provenance.json"]


@pytest.mark.parametrize("name", ["summary.csv", "provenance.json", "report.html"])
def test_a_users_file_under_one_of_our_names_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    for attempt in (lambda: check_options(tmp_path), lambda: write_results(SCORES, tmp_path)):
        with pytest.raises(InputError, match=name):
            attempt()
    assert contents(tmp_path) == {name: b"mine"}


def test_compare_may_rerun_in_place_but_never_changes_its_input(tmp_path):
    write_results(SCORES, tmp_path, report=False)
    before = contents(tmp_path)["cases.csv"]
    compare(tmp_path / "cases.csv", tmp_path, report=False, seed=3)
    with pytest.raises(InputError, match="is an input"):
        compare([tmp_path / "cases.csv", synthetic_cases(["C"], 12, 1)], tmp_path, report=False)
    assert contents(tmp_path)["cases.csv"] == before


def test_an_interrupted_run_is_finished_by_the_next(tmp_path, monkeypatch):
    write_results(SCORES, tmp_path, report=False)
    replace = Path.replace

    def full_disk(self, target):
        if target.name == "tests.csv":
            raise OSError("No space left on device")
        return replace(self, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "replace", full_disk)
        write_results(OTHER, tmp_path, report=False)
    write_results(SCORES, tmp_path, report=False)
    assert set(contents(tmp_path)) == TABLES


def test_options_are_checked_without_scores():
    with pytest.raises(InputError, match="Did you mean 'swin'"):
        check_options(None, models=["swin", "unet"], reference_model="swim")
    with pytest.raises(InputError, match="names no model that was scored"):
        check_options(None, models=["swin"], costs=pd.DataFrame({"model": ["x"], "gflops": [1]}))


def test_subgroups_come_from_totalsegmentators_meta_table(tmp_path):
    rows = [f"case_{i:04d};{30 + i},5;{'mF'[i % 2] if i else ''};u{i};x" for i in range(12)]
    path = tmp_path / "meta.csv"
    path.write_text("\n".join(["\ufeffimage_id;age;gender;uid;split", *rows]), encoding="utf-8")
    unknown = Scores(synthetic_cases(2, list("abc"), 1))

    results = write_cohorts({"in": SCORES, "out": unknown}, None, case_table=path)

    groups = results["in"].subgroups.query("model == 'Model A' and metric == 'dice'")
    means = groups[groups["organ"] == "overall"].set_index("level")["mean"]
    ages = ["30.5 to 33.5", "34.5 to 37.5", "38.5 to 41.5"]
    assert list(means.index) == [*ages, "F", "m", "(not given)"]
    assert means["F"] == pytest.approx(SCORES.cases["dice"][1:12:2].mean())
    assert results["out"].subgroups.empty


def test_the_papers_efficiency_table_is_a_table_of_costs(published):
    costs = read_costs(published / "efficiency_a100.csv", ["unetr", "Swin UNETR"])
    assert len(costs) == 2  # despite letter case and a non-breaking space
    assert dict(costs.loc["unetr"]) == {
        "parameters": 121.4e6, "gflops": 353, "seconds": 2.05, "peak_memory_gb": 4.0,
    }  # fmt: skip


def test_one_model_without_a_report_loads_no_heavy_library(tmp_path):
    synthetic_cases(1, 2, 2).to_csv(tmp_path / "s.csv", index=False)
    code = (
        "import sys, nnunet_organbench; nnunet_organbench.compare('s.csv', 'out', report=False); "
        "print({'torch', 'matplotlib', 'scipy.stats', 'statsmodels'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"set()"
