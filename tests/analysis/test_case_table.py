import pytest

from nnunet_organbench import InputError
from nnunet_organbench.analysis.side_tables import read_case_table


@pytest.mark.parametrize("key", ["case", "image_id", "id"])
def test_a_short_row_is_named_whatever_the_case_column_is_called(tmp_path, key):
    (tmp_path / "meta.csv").write_text(f"{key};age;sex\na;50;f\nb;61\n")

    with pytest.raises(InputError, match="line 3: 2 cells under a header of 3"):
        read_case_table(tmp_path / "meta.csv", ["a", "b"])
