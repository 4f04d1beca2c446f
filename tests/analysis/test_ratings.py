import pytest

from nnunet_organbench import InputError, compare
from tests.stats.synthetic import synthetic_cases

CASES = synthetic_cases(["A", "B"], ["007", "008"], ["liver", "left_kidney"])
HEADER = "Tool;Patient ID;Structure;Rating 1;Editing time (min);Comment;Birth year\n"


def rated(tmp_path, text):
    (tmp_path / "ratings.csv").write_text(text)
    return compare(CASES, tmp_path / "out", ratings=tmp_path / "ratings.csv", report=False)


def test_ratings_become_columns_and_nothing_else_of_the_file_is_written(tmp_path):
    rows = "a;7;Kidney_L;4;1,5;Mrs Secret;1931\nB;8;;;12;;1931\nB;Secret;Liver;1;2;;1931\n"
    results = rated(tmp_path, HEADER + rows)

    columns = ["model", "case", "organ", "rating_1", "editing_time_min"]
    assert results.cases.dropna(subset="rating_1")[columns].to_numpy().tolist() == [
        ["A", "007", "left_kidney", 4, 1.5]
    ]
    assert results.cases["editing_time_min"].count() == 1 and len(results.cases) == len(CASES)
    assert results.ratings.query("organ == 'overall'")["editing_time_min"].tolist() == [12]
    assert any("Left out: line 4" in finding for finding in results.findings)
    assert not any("Secret" in path.read_text() for path in (tmp_path / "out").iterdir())
    assert list(results.ratings) == columns

    again = compare(tmp_path / "out", limits={"default": {"rating 1": {"min": 5}}})
    assert again.failures.query("reason == 'rating_1'")["value"].tolist() == [4]
    assert not any("not used" in note for note in again.notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "A;7;liver;4;3:20;;\n", "line 2: Editing time .* not a number"),
        (
            HEADER + "A;7;liver;4;1;;\nA;007;Liver;5;1;;\n",
            "line 3: .* give each clinician a column",
        ),
        (HEADER + "C;7;liver;4;1;;\n", "names no model that was scored"),
        ("case,organ,rating\n7,liver,4\n", "no column for model"),
        ("model,case,organ,verdict\nA,7,liver,4\n", "has no ratings or times"),
    ],
)
def test_a_faulty_table_of_ratings_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        rated(tmp_path, text)
