"""Looks a name up in the groups of `known_calls.toml`."""

import re
import tomllib
from functools import cache
from pathlib import Path

_GROUPS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


@cache
def is_in_group(name: str, group: str) -> bool:
    return re.fullmatch("|".join(_GROUPS[group].split()), name) is not None
