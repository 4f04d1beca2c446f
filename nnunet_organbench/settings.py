"""TOML settings files: finding a preset by name, and checking a file against its model."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from nnunet_organbench.discovery import bundled_folder
from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.files import read_text, user_path

MAX_BYTES = 10**7
# What a line that looks right may hold, and how to fix it.
_TYPING_FIXES = {
    "[“”„‘’]": 'Replace the curly quotes with straight ones (").',
    r"[^\S \t]|\u200b": "The line has a special space, as from a web page. Type it again.",
    r'"[^"]*\\': "Write a Windows path with / or in single quotes.",
    r"= *\d+,\d": "Write a decimal with a point.",
    r"= *(?!true\b|false\b)[A-Za-z/~]": "Put text in quotes, and true or false in lower case.",
}


class Settings(BaseModel):
    """A frozen table of settings in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, table: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in table if isinstance(table, dict) else ():
            if key not in known:
                raise ValueError(unknown_choice("key", str(key), known))
        return table


SettingsT = TypeVar("SettingsT", bound=BaseModel)


def find_preset(name_or_path: str | Path, folder: str) -> Path:
    """Return the bundled `folder/NAME.toml` of that name, or else the user's file."""
    presets = {path.stem: path for path in sorted(Path(bundled_folder(folder)).glob("*.toml"))}
    path = presets.get(str(name_or_path).lower(), user_path(name_or_path))
    if not path.is_file():
        raise InputError(f"{path} is not a file; {unknown_choice('preset', str(path), presets)}")
    return path


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than 10 MB, so it is no settings file. Check the path.")
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise InputError(f"{path} nests its brackets too deeply. Check the path.") from error
    except ValueError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else ""
        fixes = (fix for sign, fix in _TYPING_FIXES.items() if re.search(sign, line))
        fix = next(fixes, "Fix it there.")
        raise InputError(f"{path} is not valid TOML: {error}. {fix}") from error


def check_settings(
    model: type[SettingsT], table: Any, source: str | Path, context: Any = None
) -> SettingsT:
    """Validate `table`, naming `source` and the key of each fault."""
    try:
        return model.model_validate(table, context=context)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            key = ".".join(map(str, fault["loc"]))
            cause = fault["msg"].removeprefix("Value error, ")
            faults.append(f"{source}: {key}: {cause}" if key else f"{source}: {cause}")
        raise InputError("\n".join(faults)) from error
