"""Reads lists of torch's names from the TOML file that lies beside a module."""

import re
import tomllib
from pathlib import Path
from typing import Any


def name_lists(module_file: str) -> dict[str, Any]:
    """Returns the tables of `x.toml` for the module `x.py`. Pass the module's `__file__`."""
    return tomllib.loads(Path(module_file).with_suffix(".toml").read_text(encoding="utf-8"))


def one_of(*patterns: str, ignore_case: bool = False) -> re.Pattern[str]:
    """Returns a regular expression that tries each of these in turn."""
    return re.compile("|".join(patterns), re.IGNORECASE if ignore_case else 0)
