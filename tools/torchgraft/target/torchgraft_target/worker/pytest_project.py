"""What a project tells pytest: its `conftest.py` files and its config file.

PyTorch's own are left out. They serve its `run_test.py`, and do not work with every pytest.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from ..pytest_config import CONFIGS, is_pytorchs, is_read_by_pytest

_FIXTURE = re.compile(rb"(?m)^@(pytest\.)?fixture\b")


def _is_loaded(conftest: Path) -> bool:
    """Returns whether pytest gets the file: PyTorch's own only if somebody has added fixtures."""
    text = conftest.read_bytes()
    return not is_pytorchs(text) or bool(_FIXTURE.search(text))


def _config_in(folders: list[Path]) -> Path | None:
    for folder in folders:
        for name in CONFIGS:
            if (file := folder / name).is_file() and is_read_by_pytest(name, file.read_bytes()):
                return file
    return None


@dataclass(frozen=True)
class Project:
    """The project around a test file. It is also a pytest plugin."""

    top: Path  # no conftest.py above it counts
    config: Path | None
    has_conftest: bool

    @classmethod
    def around(cls, file: Path, tree: Path) -> Project:
        """Finds a file's project. An adapted tree, or one with `test/`, is a whole one."""
        is_whole = (tree / "test").is_dir() or (tree / ".torchgraft").is_dir()
        config = _config_in([f for f in file.parents if not is_whole or f.is_relative_to(tree)])
        top = config.parent if config and tree.is_relative_to(config.parent) else tree
        conftests = (f / "conftest.py" for f in file.parents if f.is_relative_to(top))
        has_conftest = any(each.is_file() and _is_loaded(each) for each in conftests)
        return cls(
            top, None if config and is_pytorchs(config.read_bytes()) else config, has_conftest
        )

    @property
    def has_settings(self) -> bool:
        return bool(self.config or self.has_conftest)

    def arguments(self) -> list[str]:
        root = self.config.parent if self.config else self.top
        places = {"--rootdir": root, "--confcutdir": self.top}
        return ["-c", str(self.config or os.devnull), *(f"{k}={v}" for k, v in places.items())]

    def pytest_addhooks(self, pluginmanager: Any) -> None:
        """Refuses PyTorch's conftest.py, for which pytest has no hook."""
        load, register = pluginmanager._importconftest, pluginmanager.consider_conftest

        def load_if_wanted(path: Path, *rest: Any, **options: Any) -> Any:
            return load(path, *rest, **options) if _is_loaded(path) else ModuleType("conftest")

        def register_own_part(module: ModuleType, *rest: Any, **options: Any) -> None:
            if is_pytorchs(Path(module.__file__ or "").read_bytes()):
                for name in [name for name in vars(module) if name.startswith("pytest_")]:
                    delattr(module, name)
            register(module, *rest, **options)

        pluginmanager._importconftest = load_if_wanted
        pluginmanager.consider_conftest = register_own_part
