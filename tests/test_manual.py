"""The manual's links resolve, its examples parse, and its pages on scoring run as shown."""

import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest

from nnunet_organbench import score_arrays
from nnunet_organbench.cli.main import COMMANDS, build_parser, main
from tests import manual
from tests.io.samples import LABELS, SPACING_MM, abdomen, save, save_json
from tests.stats.synthetic import synthetic_cases


def parse(line):
    program, *arguments = shlex.split(line)
    prefix = {"organbench": [], "organbench-evaluate": ["evaluate"]}[program]
    return build_parser().parse_args([*prefix, *arguments])


def anchors(page):
    parsed = manual.tokens(page)
    titles = (parsed[n + 1].content for n, t in enumerate(parsed) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """The folders that the pages show. As in the AMOS release, labelsTs is empty."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "amos22/labelsTs").mkdir(parents=True)
    for shift, folder in enumerate(["amos22/labelsVa", "pred/unet", "pred/swin"]):
        for case in "ab":
            save(tmp_path / folder / f"{case}.nii.gz", abdomen(shift))


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_has_an_example_that_parses(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    examples = capsys.readouterr().out.partition("example:")[2].strip().splitlines()

    assert {parse(line).command for line in examples} == {command}


def test_every_command_in_the_manual_parses():
    lines = [line for page in manual.PAGES for line in manual.commands(page, "organbench")]
    assert {parse(line).command for line in lines} >= {"evaluate", "compare", "plan", "run"}


@pytest.mark.parametrize("page", manual.PAGES)
def test_links_resolve(page):
    inline = [child for token in manual.tokens(page) for child in token.children or ()]
    targets = [t.attrs.get("href") or t.attrs.get("src") for t in inline if t.attrs]
    for target in (target for target in targets if "://" not in target):
        file, _, anchor = target.partition("#")
        path = (manual.ROOT / page).parent / (file or Path(page).name)
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), target


def test_the_readme_scores_two_folders(folders):
    (line,) = manual.commands("README.md", "organbench-evaluate amos22")
    manual.run(line)
    assert "unet has the best mean Dice" in Path("results/report.html").read_text()


def test_the_commands_for_evaluating(folders, tmp_path, monkeypatch, capsys):
    for name in ("nnUNet_raw", "nnUNet_results"):
        monkeypatch.setenv(name, str(tmp_path / name))
    save(tmp_path / "nnUNet_raw/Dataset218_AMOS/labelsTr/a.nii.gz", abdomen())
    for trainer in ("one", "two"):
        model = tmp_path / "nnUNet_results/Dataset218_AMOS" / trainer
        save(model / "fold_0/validation/a.nii.gz", abdomen(1))
        save_json(model / "dataset.json", {"labels": LABELS})
    save(tmp_path / "truth.nii.gz", abdomen())
    save(tmp_path / "prediction.nrrd", abdomen())

    for line in manual.commands("docs/evaluating.md"):
        manual.run(f"{line} --no-report")

    assert set(pd.read_csv("results/cases.csv").model) == {"unet", "swin"}
    assert pd.read_csv("cv/cases.csv").groupby("model").fold.max().to_dict() == {"one": 0, "two": 0}
    assert re.search(r"overall +1\.000", capsys.readouterr().out)


def test_the_python_for_evaluating(folders):
    names = manual.run_python("docs/evaluating.md", reference=abdomen(), prediction=abdomen(1))
    scored = names["results"].cases.query("model == 'unet' and case == 'a'")
    assert scored.dice.dropna().tolist() == names["table"].dice.tolist()


def test_the_label_and_tolerance_files(tmp_path):
    for name, page in (("labels", "evaluating"), ("tolerance", "metrics")):
        (tmp_path / f"{name}.toml").write_text(*manual.blocks(f"docs/{page}.md", "toml"))
    files = {path.stem: path for path in tmp_path.iterdir()}

    table = score_arrays(abdomen(), abdomen(1), spacing_mm=SPACING_MM, **files)

    assert dict(zip(table.organ, table.tolerance_mm, strict=True)) == {"liver": 5, "kidney": 2}


def test_the_margins_and_the_python_for_the_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in ("unet", "swin"):
        cases = synthetic_cases([file], 6, ["pancreas"])
        cases.to_csv(f"{file}.csv", index=False)

    (line,) = manual.commands("docs/statistics.md")
    manual.run(f"{line} -o margins --no-report")
    assert set(pd.read_csv("margins/verdicts.csv")["margin"].dropna()) == {0.01, 0.03, 2}
    results = manual.run_python("docs/report.md")["results"]
    assert set(results.by_organ("dice")) == {"unet", "swin"}
    assert Path("comparison/report.html").is_file() and Path("gaps.pdf").is_file()


def test_a_command_names_the_package_that_a_light_install_lacks(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch", None)

    assert main(["check"]) == 2
    assert capsys.readouterr().err.startswith("error: this command needs torch, which is not")
