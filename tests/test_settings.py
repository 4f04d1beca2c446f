import pytest

from nnunet_organbench import InputError
from nnunet_organbench.cli.main import main
from nnunet_organbench.settings import read_toml


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a = “x”", "line 2.*curly quotes"),
        ("a =\xa02", "line 2.*special space"),
        (r'a = "C:\Users\me"', "line 2.*Windows path"),
        ("a = 1,5", "line 2.*with a point"),
        ("a = /data/amos", "line 2.*text in quotes"),
        ("a = True", "line 2.*lower case"),
        pytest.param("a = " + "[" * 5000 + "]" * 5000, "too deeply", id="nested"),
        pytest.param("a = " + "9" * 5000, "not valid TOML", id="digits"),
        pytest.param("#" * 10**7, "larger than 10 MB", id="large"),
    ],
)
def test_a_faulty_settings_file_is_refused_with_its_fix(tmp_path, line, message):
    (tmp_path / "a.toml").write_text(f"first = 1\n{line}\n", encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_toml(tmp_path / "a.toml")


@pytest.mark.parametrize("name", ["M\udcfcller.csv", "~$scores.xlsx", "x" * 300])
def test_an_odd_file_name_gets_a_message(name, capsys):
    assert main(["compare", name]) == 2
    assert capsys.readouterr().err.startswith("error: ")
