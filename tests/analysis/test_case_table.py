import pytest

from nnunet_organbench import InputError, compare
from nnunet_organbench.analysis.side_tables import read_case_table, read_costs
from tests.stats.synthetic import synthetic_cases


@pytest.mark.parametrize("key", ["case", "image_id", "id"])
def test_a_short_row_is_named_whatever_the_case_column_is_called(tmp_path, key):
    (tmp_path / "meta.csv").write_text(f"{key};age;sex\na;50;f\nb;61\n")

    with pytest.raises(InputError, match="line 3: 2 cells under a header of 3"):
        read_case_table(tmp_path / "meta.csv", ["a", "b"])


@pytest.mark.parametrize(
    ("cell", "level"),
    [("#DIV/0!", "(not given)"), ("#NAME?", "(not given)"), ("inf", "(not given)"), (">89", ">89")],
)
def test_one_cell_that_is_no_number_leaves_the_others_numbers(tmp_path, cell, level):
    rows = [f"case_{n:04d},{age}" for n, age in enumerate([*range(41, 50), cell])]
    (tmp_path / "meta.csv").write_text("\n".join(["case,age", *rows]))

    groups = compare(synthetic_cases(1, 10, 1), case_table=tmp_path / "meta.csv").subgroups

    assert list(groups["level"].unique()) == ["41 to 43", "44 to 46", "47 to 49", level]


@pytest.mark.parametrize(
    "row", ['"31,100,000";"1,265";1.84', "31.100.000;1.265;1,84", "31.100.000;1.265;2"]
)
def test_thousands_in_a_table_of_costs_are_never_read_as_decimals(tmp_path, row):
    (tmp_path / "costs.csv").write_text(f"model;parameters;gflops;seconds\nunet;{row}\n")
    with pytest.raises(InputError, match=r"line 2: gflops .* decimal or thousands"):
        read_costs(tmp_path / "costs.csv", None)
