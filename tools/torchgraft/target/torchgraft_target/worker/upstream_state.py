"""Sets what upstream's `run_tests()` sets before it starts the tests."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_HELPERS = "torch.testing._internal.common_utils"


def read_command_line() -> None:
    """Sets the JIT's executor, among others. Up to torch 2.8, importing the helpers does this."""
    parse = getattr(sys.modules.get(_HELPERS), "parse_cmd_line_args", None)
    if parse:
        parse()


class _AfterImport:
    """A finder that reads the command line as soon as the helpers are imported."""

    def find_spec(self, name: str, *rest: Any) -> ModuleSpec | None:
        if name != _HELPERS:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_read(module: ModuleType) -> None:
                execute(module)
                read_command_line()

            spec.loader.exec_module = execute_and_read  # type: ignore[method-assign]
        return spec


def read_command_line_early() -> None:
    """Reads it as the helpers are imported, since files copy settings such as GRAPH_EXECUTOR then."""
    if _HELPERS in sys.modules:
        read_command_line()
    else:
        sys.meta_path.insert(0, _AfterImport())
