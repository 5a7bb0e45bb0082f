"""The few settings of a project's pytest config that decide which files matter to a run."""

import configparser
import shlex
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchgraft.target.torchgraft_target.pytest_config import CONFIGS


def _settings(file: Path) -> dict[str, Any]:
    text = file.read_text("utf-8-sig")
    if file.suffix == ".toml":
        tables = tomllib.loads(text)
        own = tables.get("pytest") or tables.get("tool", {}).get("pytest", {})
        return dict(own.get("ini_options", own))
    parser = configparser.ConfigParser(strict=False, interpolation=None)
    parser.read_string(text)
    return next((dict(parser[each]) for each in ("pytest", "tool:pytest") if each in parser), {})


def pytest_words(tree: Path, name: str) -> list[str]:
    """Returns a pytest setting that is a list. A broken config is left for pytest to report."""
    for file in (tree / each for each in CONFIGS):
        with suppress(OSError, ValueError, configparser.Error):
            if settings := _settings(file):
                value = settings.get(name, ())
                return shlex.split(value) if isinstance(value, str) else list(map(str, value))
    return []
