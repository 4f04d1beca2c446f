"""Learning curves from nnU-Net's logs, for the folds whose record has none. No torch."""

import math
import re
import statistics
from pathlib import Path

Curves = dict[str, list[float]]
# Each curve, by the start of its line in the log.
_LINES = {
    "train_loss": "train_loss",
    "val_loss": "val_loss",
    "Pseudo dice": "pseudo_dice",
    "Current learning rate:": "learning_rate",
    "Epoch time:": "seconds",
}
_TIME = r"^\d{4}-\d\d-\d\d [\d:.]+: "
_LINE = re.compile(rf"{_TIME}({'|'.join(_LINES)}|Epoch(?= \d{{1,6}} *$)) (.*)$", re.MULTILINE)
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)")


def logged_curves(fold_folder: Path) -> Curves:
    """Read all of a fold's logs. Epochs that were trained again count as they were last."""
    logs = [path.read_text(errors="replace") for path in fold_folder.glob("training_log_*.txt")]
    # Their names do not sort by time.
    logs.sort(key=lambda text: re.findall(_TIME, text, re.MULTILINE)[:1])
    epochs: list[dict[str, float]] = []
    for start, rest in _LINE.findall("\n".join(logs)):
        if start == "Epoch":
            del epochs[int(rest) :]
            epochs += [{} for _ in range(int(rest) + 1 - len(epochs))]
        elif epochs:
            numbers = [n for n in map(float, _NUMBER.findall(rest)) if not math.isnan(n)]
            epochs[-1][_LINES[start]] = statistics.fmean(numbers or [math.nan])
    if epochs and "seconds" not in epochs[-1]:
        epochs.pop()
    return {name: [epoch.get(name, math.nan) for epoch in epochs] for name in _LINES.values()}
