from dataclasses import replace

from nnunet_organbench import profile
from nnunet_organbench.analysis.side_tables import read_costs
from nnunet_organbench.networks.table import ARCHITECTURES


def test_a_label_like_a_formula_stays_text(tmp_path, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "own", replace(ARCHITECTURES["plain_unet"], label="=1+1"))

    profile("own", tmp_path / "costs.csv", repeats=0)

    assert (tmp_path / "costs.csv").read_text().splitlines()[1].startswith("'=1+1,")
    assert list(read_costs(tmp_path / "costs.csv", None).index) == ["=1+1"]
