"""Each prediction's `quality.csv`, joined with its scores."""

from pathlib import Path

import pandas as pd

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.labels import organ_key
from nnunet_organbench.io.predictions import QUALITY
from nnunet_organbench.io.sheets import read_sheet
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.cube import KEYS
from nnunet_organbench.stats.names import match_names
from nnunet_organbench.wording import count

_READ = ("case", "organ", "agreement", "flag")


def find_flags(scores: Scores) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of `flags.csv`, and notes on what they lack."""
    parts, notes = [], []
    for model, folder in scores.folders.items():
        own = scores.cases[scores.cases["model"] == model]
        if own.empty or not (path := folder / QUALITY).is_file():
            continue
        if "seed" in own:  # the folder is the first seed's
            own = own[own["seed"].isna() | (own["seed"] == own["seed"].min())]
        own = own.dropna(subset="dice")[[*KEYS, "dice"]]
        try:
            parts.append(rows := own.merge(_read(path, own), on=["case", "organ"]))
        except InputError:
            notes.append(
                f"The {QUALITY} of {model} is not as organbench writes it, and is not used."
            )
            continue
        if lacking := len(own) - len(rows):
            notes.append(f"The {QUALITY} of {model} lacks {count(lacking, 'scored contour')}.")
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(), notes


def _read(path: Path, scored: pd.DataFrame) -> pd.DataFrame:
    sheet = read_sheet(path, dict.fromkeys(_READ, ()), _READ)
    organs, flag = sheet.names("organ"), sheet.text("flag").str.casefold()
    spelling = match_names(organs.unique().tolist(), scored["organ"].unique().tolist(), organ_key)
    table = sheet.numbers(["agreement"]).assign(
        case=sheet.names("case"), organ=organs.map(spelling), flag=(flag == "true").astype(int)
    )
    table = table.dropna(subset="organ").astype({"organ": object})
    if table.duplicated(["case", "organ"]).any() or not flag.isin(["true", "false"]).all():
        raise InputError(f"{path} was edited.")
    return table
