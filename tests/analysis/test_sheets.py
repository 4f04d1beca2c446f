import numpy as np
import pandas as pd

from nnunet_organbench.io.sheets import csv_bytes, read_sheet


def test_floats_are_written_as_pandas_writes_them_and_read_back_exactly(tmp_path):
    rng = np.random.default_rng(0)
    edges = [0, np.nan, np.inf, -np.inf, 1e-4, 1e-5, 1e15, 1e16, 1, 5e-324]
    values = np.append(rng.normal(size=25_000) * 10.0 ** rng.integers(-8, 20, 25_000), edges)
    table = pd.DataFrame({"name": 'a,"b"\nc', "value": values, "count": 1})
    for rows in (table, table[:0]):
        assert csv_bytes(rows) == rows.to_csv(index=False, lineterminator="\n").encode()

    (tmp_path / "a.csv").write_bytes(csv_bytes(table))
    sheet = read_sheet(tmp_path / "a.csv", {"value": ()}, ["value"])

    assert np.array_equal(sheet.numbers(["value"])["value"], values, equal_nan=True)
    assert set(sheet.text("name")) == {'a,"b"\nc'}
    assert sheet.lines[-1] == 2 * len(values)
