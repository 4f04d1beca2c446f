"""One cohort of scores in every layout that people publish."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import InputError, compare
from nnunet_organbench.analysis.saved.headers import Meaning, is_summary, meaning
from nnunet_organbench.analysis.saved.joining import read_scores
from nnunet_organbench.cli.main import main
from tests import manual

KEYS = ["model", "case", "organ"]
METRICS = {"dice": "DSC", "hd95_mm": "HD95"}
IDS = {"spleen": 1, "liver": 6, "pancreas": 10}  # as in AMOS


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cohort(seed):
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product([["unet", "swin"], ["s01", "s02", "s03"], IDS], names=KEYS)
    table = pd.DataFrame({"dice": rng.random(18), "hd95_mm": rng.uniform(1, 99, 18)}, index)
    table.iloc[rng.integers(18)] = np.nan
    return table.round(10).sample(frac=1, random_state=seed).reset_index()


def write(name, content, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        Path(name).write_text(content, encoding="utf-8")
    else:
        content.to_csv(name, **{"index": False} | options)
    return name


def workbook(name, **sheets):
    with pd.ExcelWriter(name) as book:
        for title, table in sheets.items():
            table.to_excel(book, sheet_name=title, index=bool(table.index.names[0]))
    return name


def wide(rows, metric, across="organ"):
    others = [key for key in KEYS if key != across and rows[key].nunique() > 1]
    return rows.pivot(index=others, columns=across, values=metric).reset_index()


def by(table, key):
    return [(name, rows.drop(columns=key)) for name, rows in table.groupby(key)]


def each_wide(table):
    return [(m, v, wide(rows, k)) for m, rows in table.groupby("model") for k, v in METRICS.items()]


def paired(table, pattern):
    rows = table.rename(columns=METRICS).pivot(index=["model", "case"], columns="organ")
    return rows.set_axis([pattern.format(*names) for names in rows], axis=1).reset_index()


def melted(table):
    return table.rename(columns=METRICS).melt(KEYS, var_name="metric")


def pymia(rows):
    names = {"case": "SUBJECT", "organ": "LABEL", "dice": "DICE", "hd95_mm": "HDRFDST95"}
    return rows.rename(columns=names).assign(VOLSMTY=1)


def panoptica(table):
    for model, rows in by(paired(table, "{1}-global_bin_{0}"), "model"):
        rows = rows.rename(columns=str.lower).rename(columns={"case": "subject_name"})
        instance = pd.DataFrame({"subject_name": ["s01-liver_inst_0"], "liver-sq_dsc": [0.1]})
        yield model, pd.concat([rows.assign(**{"liver-sq_dsc": 0.2}), instance])


def panoptica_lines(table):
    for model, rows in by(table, "model"):
        rows = rows.rename(columns={"dice": "global_bin_dsc", "hd95_mm": "global_bin_hd95"})
        lines = [
            json.dumps({"subject_name": case, "groups": own.set_index("organ").to_dict("index")})
            for case, own in by(rows, "case")
        ]
        yield write(f"{model}.jsonl", "\n".join(lines))


def nnunet_v1(table):
    for model, rows in by(table, "model"):
        rows = rows.rename(columns={"dice": "Dice", "hd95_mm": "Hausdorff Distance 95"})
        cases = [
            own.set_index(own.pop("organ").map(IDS)).assign(Accuracy=1).to_dict("index")
            | {"0": {"Dice": 1}, "reference": rf"D:\gt\{case}.nii.gz", "test": f"{case}.nii.gz"}
            for case, own in by(rows, "case")
        ]
        yield write(f"{model}/summary.json", json.dumps({"results": {"all": cases, "mean": {}}}))


LAYOUTS = {
    "a file for each model": lambda t: [write(f"{m}_results.csv", r) for m, r in by(t, "model")],
    "a file for each metric": lambda t: [write(f"{k}.csv", t[[*KEYS, k]]) for k in METRICS],
    "a file for each model and organ": lambda t: [
        write(f"{m}/{o}.csv", rows) for m, own in by(t, "model") for o, rows in by(own, "organ")
    ],
    "a column for each organ": lambda t: [
        write(f"{v}.csv", wide(t, k)) for k, v in METRICS.items()
    ],
    "a column for each model": lambda t: [
        write(f"{v}.csv", wide(t, k, "model")) for k, v in METRICS.items()
    ],
    "model/metric.csv": lambda t: [write(f"{m}/{v}.csv", r) for m, v, r in each_wide(t)],
    "metric/model.csv": lambda t: [write(f"{v}/{m}.csv", r) for m, v, r in each_wide(t)],
    "a folder for each model": lambda t: {
        Path(write(f"{m}/{v}.csv", r)).parent for m, v, r in each_wide(t)
    },
    "model_metric.csv, with means": lambda t: [
        write(f"{m}_{v}_per_case.csv", r.assign(mean=0.5, remark="ok", run_time=3))
        for m, v, r in each_wide(t)
    ],
    "cases in pandas' index": lambda t: [
        write(f"{m}/{v}.csv", r.set_index(r.pop("case").to_numpy()), index=True)
        for m, v, r in each_wide(t)
    ],
    "ids for organs": lambda t: [
        write(f"{m}/{v}.csv", r.rename(columns=IDS)) for m, v, r in each_wide(t)
    ],
    "Dice_liver": lambda t: write("all.csv", paired(t, "{}_{}")),
    "liver Dice": lambda t: write("all.csv", paired(t, "{1} {0}").assign(**{"mean DSC": 0.5})),
    "test_dice": lambda t: write("all.csv", t.set_index(KEYS).add_prefix("test_"), index=True),
    "Dice_liver and value": lambda t: write(
        "all.csv", paired(t, "{}_{}").melt(KEYS[:2], var_name="metric")
    ),
    "metric and value": lambda t: write("all.csv", melted(t)),
    "metric, and a column for each organ": lambda t: write(
        "all.csv", melted(t).pivot(index=[*KEYS[:2], "metric"], columns="organ", values="value"),
        index=True,
    ),
    "pymia": lambda t: [write(f"{m}/results.csv", pymia(r), sep=";") for m, r in by(t, "model")],
    "panoptica": lambda t: [write(f"{m}.tsv", r, sep="\t") for m, r in panoptica(t)],
    "panoptica's JSON lines": panoptica_lines,
    "nnU-Net v1": nnunet_v1,
    "a workbook": lambda t: workbook("a.xlsx", About=pd.DataFrame({"by": ["me"]}), Sheet2=t),
    "merged cells": lambda t: workbook("a.xlsx", Sheet1=t.set_index(KEYS).sort_index()),
    "a sheet for each model": lambda t: workbook("a.xlsx", **dict(by(t, "model"))),
    "a sheet for each metric": lambda t: [
        workbook(f"{m}.xlsx", **{v: r for own, v, r in each_wide(t) if own == m})
        for m in ("unet", "swin")
    ],
    "frames by name": lambda t: {m: rows.set_index("case") for m, rows in by(t, "model")},
    "files by name": lambda t: [
        {m: write(f"{n}/{v}.csv", r)} for n, (m, v, r) in enumerate(each_wide(t))
    ],
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows(layout):
    table = cohort(seed=list(LAYOUTS).index(layout))

    scores = read_scores(LAYOUTS[layout](table.copy()), False, "amos")

    read, written = (t.sort_values(KEYS).reset_index(drop=True) for t in (scores.cases, table))
    assert read.pop("fold").isna().all()
    pd.testing.assert_frame_equal(read[sorted(read)], written[sorted(written)], check_dtype=False)
    assert not scores.findings


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        *[
            (h, Meaning("hd95_mm"))
            for h in ("95% HD", "HD (95%)", "95HD [mm]", "hd95_mm", "HD95 ↓")
        ],
        ("Hausdorff distance (95th percentile) in mm", Meaning("hd95_mm")),
        ("HD95 (cm)", Meaning("hd95_mm", scale=10)),
        ("Dice (%)", Meaning("dice", percent=True)),
        ("surface_dice", Meaning("nsd")),
        ("NSD@1.5mm (%)", Meaning("nsd_1.5mm", percent=True)),
        ("Hausdorff95_ET", Meaning("hd95_mm", "ET")),
        ("LeftKidneyIoU", Meaning("iou", "LeftKidney")),
        ("Dice (left kidney)", Meaning("dice", "left kidney")),
        ("HD_3", Meaning("hd_mm", "3")),
        *[
            (h, Meaning(subject=h))
            for h in ("HD90", "99% HD", "appendices", "Avg. Surface Distance")
        ],
    ],
)
def test_a_header_means_what_it_says(header, expected):
    assert meaning(header) == expected


def test_summaries_are_told_from_cases_and_organs():
    summaries = ["MEAN", "Mean ± SD", "Average (n=20)", "StdDev", "25quantile", "All organs", "avg"]
    others = ["ALL_017", "total_lung", "median nerve", "Max", "small_bowel", "sd12", "Ciao", "17"]
    assert [name for name in summaries + others if is_summary(name)] == summaries


def test_the_command_names_models_and_ids_and_says_how_it_read(capsys):
    write("a/dsc.csv", "name,1,6,age\ns1,0.9,0.8,old\nMean,0.9,0.8,\n")
    write("b/scores.csv", "subject,label,Dice,seconds\ns1,1,0.5,3\ns1,6,0.6,3\n")

    words = "compare one=a/dsc.csv b/scores.csv --labels amos --no-report -o out"
    assert main(words.split()) == 0

    rows = pd.read_csv("out/cases.csv")[["model", "organ", "dice"]].to_numpy().tolist()
    assert rows == [
        ["one", "spleen", 0.9], ["one", "liver", 0.8], ["b", "spleen", 0.5], ["b", "liver", 0.6],
    ]  # fmt: skip
    said = " ".join(capsys.readouterr().out.split())
    for text in ("not used: age", "not used: seconds", "left out: Mean"):
        assert text in said
    reading = " ".join(json.loads(Path("out/provenance.json").read_text())["inputs"]["reading"])
    assert "a column for each organ (1 and 6)" in reading
    assert "after the path: b (b/scores.csv)" in reading


@pytest.mark.parametrize(
    "paths",
    [
        ["a/fold_0/r.csv", "a/fold_1/r.csv"],
        ["unet_fold0_dice.csv", "unet_fold1_dice.csv"],
        ["a/fold_0/scores.csv", "a/fold_1_old/scores.csv"],
    ],
)
def test_a_fold_in_the_path_is_no_model(paths):
    cases = compare([write(path, f"case,dice\nc{n},0.5\n") for n, path in enumerate(paths)]).cases
    assert cases["model"].nunique() == 1
    assert list(cases["fold"]) == [0, 1]
    assert set(cases["organ"]) == {"foreground"}


@pytest.mark.parametrize(
    "names",
    [
        {
            "mean_teacher.csv": "mean_teacher",
            "dice_loss.csv": "dice_loss",
            "results.csv": "results",
        },
        {"raw/scores.csv": "raw", "U-Net and CLIP/scores.csv": "U-Net and CLIP"},
        {"a/x/test.csv": "a/x", "b/x/test.csv": "b/x", "b/y/test.csv": "y"},
    ],
)
def test_a_model_is_named_after_the_part_of_its_path_that_differs(names):
    cases = read_scores([write(path, "case,dice\nc1,0.5\n") for path in names], False).cases
    assert list(cases["model"]) == list(names.values())


def test_a_case_that_one_metrics_file_lacks_is_a_finding():
    write("unet/dice.csv", "case,liver\ns1,0.9\ns2,\n")
    write("unet/hd95.csv", "case,liver\ns1,9\ns2,3\ns3,3\n")
    assert compare("unet").findings[0].endswith("no row for dice: s3 of unet.")


def test_seeds_keep_runs_apart():
    runs = [write(f"{m}_seed{s}.csv", f"case,dice\nc1,0.{s}\n") for m in "ab" for s in (1, 2)]
    cases = read_scores(runs, False).cases
    assert cases[["model", "seed", "dice"]].to_numpy().tolist() == [
        ["a", 1, 0.1], ["a", 2, 0.2], ["b", 1, 0.1], ["b", 2, 0.2],
    ]  # fmt: skip

    write(runs[0], "case,dice\nc1,0.1\nc2,0.1\n")
    with pytest.raises(InputError, match="a, seed 2 lacks c2"):
        compare(runs)
    assert read_scores(runs, True).settings["left_out_cases"] == ["c2"]
    with pytest.raises(InputError, match="rows with a seed and rows without"):
        compare(write("s.csv", "model,seed,case,dice\na,1,c1,0.5\na,,c1,0.5\n"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"dice.csv": "case,unet,swin\nc1,0.9,0.8\n"}, "may be organs or models"),
        ({"unet.csv": "case,liver,spleen\nc1,0.9,0.8\n"}, "name the file after the metric"),
        ({"dice_loss_hd95.csv": "case,liver\nc1,0.9\n"}, "no metric"),
        ({"dice.csv": "case,metric,value\nc1,VOLSMTY,0.9\n"}, "no metric: it names VOLSMTY"),
        ({"dice.csv": "case,liver\nc1,91\n"}, r"name the column 'liver \(%\)'"),
        ({"dice.csv": "model,liver,spleen\nunet,0.9,0.8\n"}, "each case, not their means"),
        ({"dice.csv": ",liver,spleen\n0,0.9,0.8\n1,0.9,0.8\n"}, "no column for case"),
        ({"dice.csv": "name,c1,c2\nliver,0.9,0.8\nspleen,0.9,0.8\n"}, "holds liver and spleen"),
        ({"dice_raw.csv": "filename,class0,class1,mean\nc1,1,0.8,0.9\n"}, "may be the background"),
        ({"a.csv": "case,dice\nc1,0.5\nc2,0.6\nc3,0.9\nMittelwert,0.667\n"}, "be a summary"),
        ({"a.csv": "case,dice\nc1,0.5\n", "b.csv": "case,hd95\nc1,5\n"}, "no metric in common"),
        ({"a.csv": "case,part,dice\nc1,x,0.5\nc1,y,0.5\n"}, "(?s)duplicate.*not used: part"),
        ({"dice.csv": "case,organ,a,b\nc1,x,0.5,0.5\n,liver,0.5,0.6\n"}, "line 3: case is ''"),
        ({"dice.csv": "case,1,2,Moyenne\n1,.9,.8,.85\n2,.7,.5,.6\n3,1,0,.5"}, "be a summary"),
        ({"a.tsv": "subject_name\tliver-sq\nc1\t0.5\n"}, "global_metrics"),
        ({"a.xlsx": "case,dice\nc1,0.5\n"}, "cannot be read as a workbook"),
        ({"a.jsonl": "[" * 100_000}, "one JSON object on each line"),
        ({"a.json": '{"results": {"all": [{"reference": 1}]}}'}, "not an nnU-Net summary"),
        ({"a.json": "7"}, "not an nnU-Net summary"),
    ],
)  # fmt: skip
def test_what_cannot_be_read_in_one_way_is_refused(files, message):
    with pytest.raises(InputError, match=message):
        compare([write(name, text) for name, text in files.items()])


@pytest.mark.parametrize("header", ["class0,class1", "class0,class1,class2"])
def test_monais_classes_follow_the_label_set_with_or_without_the_background(header):
    values = ",".join(["1", "0.5", "0.25"][-header.count("class") :])
    path = write("u/mean_dice_raw.csv", f"filename,{header},mean\n/d/c1.nii.gz,{values},0.5\n")
    cases = compare(path, labels={"liver": 1, "tumor": 2}).cases
    assert cases[[*KEYS, "dice"]].to_numpy().tolist() == [
        ["u", "c1", "liver", 0.5],
        ["u", "c1", "tumor", 0.25],
    ]


def test_an_id_that_the_label_set_lacks_is_refused():
    with pytest.raises(InputError, match="scores for 77, which amos does not name"):
        compare(write("a.csv", "case,label,dice\nc1,77,0.5\n"), labels="amos")


def test_pymias_scores_for_empty_masks_do_not_lift_the_mean():
    text = (  # as pymia 0.3.4 writes a found, a missed and an absent organ
        "SUBJECT;LABEL;DICE;HDRFDST95;PREDVOL;REFVOL;SNSVTY\n"
        "s1;SPLEEN;0.9;1.0;245.0;280.0;0.875\n"
        "s2;SPLEEN;0.0;inf;0.0;280.0;0.0\n"
        "s3;SPLEEN;1.0;inf;0.0;0.0;-inf\n"
    )
    for table in (text, text.replace("VOL", "X")):
        results = compare(write("unet.csv", table))
        assert results.cases["dice"].mean() == 0.45
        assert "1 infinite value of hd95_mm" in results.findings[0]
    cases = compare(write("unet.csv", text)).cases
    assert list(cases["status"]) == ["found", "missed", "absent"]
    assert cases["reference_ml"][0] == pytest.approx(0.28)


def test_a_distance_of_0_without_overlap_wins_nothing():
    dice = write("dice.csv", "model,case,liver\ngood,c1,0.9\ngood,c2,0.9\nbad,c1,0\nbad,c2,0.5\n")
    hd95 = write("hd95.csv", "model,case,liver\ngood,c1,3\ngood,c2,3\nbad,c1,0\nbad,c2,5\n")
    results = compare([dice, hd95])
    assert dict(results.by_organ("hd95_mm").loc["liver"]) == {"good": 3, "bad": 5}
    assert "bad have 1 row with no overlap" in results.findings[0]


def test_nsd_at_one_tolerance_is_the_nsd():
    tables = [write(f"{m}.csv", f"case,NSD ({mm} mm)\nc1,0.5\n") for m, mm in (("a", 2), ("b", 7))]
    results = compare(tables)
    assert results.cases[["nsd", "tolerance_mm"]].to_numpy().tolist() == [[0.5, 2], [0.5, 7]]
    assert "more than one tolerance" in results.findings[0]


def test_side_tables_may_be_workbooks():
    about = pd.DataFrame({"Case": ["s01", "s02", "s03"], "sex": list("ffm")})
    results = compare(cohort(0), case_table=workbook("meta.xlsx", Sheet1=about))
    assert set(results.subgroups["level"]) == {"f", "m"}
    with pytest.raises(InputError, match="each have a column for case"):
        compare(cohort(0), case_table=workbook("meta.xlsx", old=about, new=about))


def test_the_manuals_commands_and_python_run():
    table = cohort(0)
    for file in ("results/cases", "other_model", "cv", "external"):
        write(f"{file}.csv", table[table["model"] == "unet"].assign(model=file))
    for metric in ("dsc", "nsd"):
        write(
            f"runs/a/{metric}.csv",
            wide(table[table["model"] == "unet"], "dice").rename(columns=IDS),
        )
    workbook("swin.xlsx", Sheet1=dict(by(table, "model"))["swin"])
    write("scores.csv", table.assign(minutes=12, **{"rating (1-5)": 4}))

    for line in manual.commands("docs/comparing.md"):
        manual.run(f"{line} --no-report")

    assert Path("comparison/external/summary.csv").is_file()
    means = manual.run_python("docs/comparing.md")["results"].by_organ("dice")
    expected = table.query("organ == 'liver'").groupby("model")["dice"].mean()
    assert dict(means.loc["liver"]) == pytest.approx(dict(expected))
