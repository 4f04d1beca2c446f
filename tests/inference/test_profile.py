"""The efficiency table."""

from dataclasses import replace

import pandas as pd
import pytest

from nnunet_organbench import InputError, profile
from nnunet_organbench.analysis.side_tables import read_costs
from nnunet_organbench.cli.main import main
from nnunet_organbench.networks.table import ARCHITECTURES


def test_the_default_table_is_for_the_published_set_up():
    table = profile(["plain_unet", "nnUNetTrainerSegResNet"], repeats=0).set_index("model")

    assert table["parameters"].to_dict() == {"nnU-Net": 31_124_368, "SegResNet": 87_170_976}
    assert table["gflops"].round().tolist() == [1263, 1303]
    assert table["volume"].tolist() == ["104×512×512", "213×358×358"]
    assert table["seconds"].isna().all()


@pytest.mark.parametrize("engine", ["fast", "stock"])
def test_the_report_reads_a_data_sets_timed_table(planned, capsys, monkeypatch, engine):
    monkeypatch.setenv("ORGANBENCH_ENGINE", engine)
    out = planned / "costs.csv"

    assert main(f"profile plain_unet -d 901 -device cpu --repeats 1 -o {out}".split()) == 0

    costs = read_costs(out, ["nnU-Net"])
    assert list(costs) == ["parameters", "gflops", "seconds", "device"]
    assert costs.loc["nnU-Net", "parameters"] < 100_000
    assert costs.loc["nnU-Net", "device"] in capsys.readouterr().out
    assert costs.loc["nnU-Net", "device"].endswith("stock engine") == (engine == "stock")
    assert pd.read_csv(out)["patch"].tolist() == ["16×24×32"]


def test_a_mistyped_architecture_gets_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'swin_unetr'"):
        profile("swin-unetr", repeats=0)


def test_a_label_like_a_formula_stays_text(tmp_path, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "own", replace(ARCHITECTURES["plain_unet"], label="=1+1"))

    profile("own", tmp_path / "costs.csv", repeats=0)

    assert (tmp_path / "costs.csv").read_text().splitlines()[1].startswith("'=1+1,")
    assert list(read_costs(tmp_path / "costs.csv", None).index) == ["=1+1"]


def test_only_our_own_unedited_table_is_replaced(tmp_path):
    costs = tmp_path / "costs.csv"
    for _ in range(2):
        profile("plain_unet", costs, repeats=0)
    costs.write_text("mine")
    (tmp_path / "other.csv").write_text("mine")

    for path in (costs, tmp_path / "other.csv"):
        with pytest.raises(InputError, match="Give another file"):
            profile("plain_unet", path, repeats=0)
        assert path.read_text() == "mine"
