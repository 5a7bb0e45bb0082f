"""Finds the rules: the built-in ones, and a workspace's own."""

import importlib
import pkgutil
import runpy
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import ModuleType

from torchgraft.adapt import rules
from torchgraft.adapt.rule import Rule
from torchgraft.errors import TorchgraftError

# The first rule with an answer takes a node, so the catch-alls come last.
_LAST = ("wording", "cuda-only", "move-limits")


def rule_modules() -> list[ModuleType]:
    names = sorted(module.name for module in pkgutil.iter_modules(rules.__path__))
    return [importlib.import_module(f"{rules.__name__}.{name}") for name in names]


def _own_rules(path: Path) -> list[Rule]:
    try:
        found = [value for value in runpy.run_path(str(path)).values() if isinstance(value, Rule)]
    except Exception as error:
        raise TorchgraftError(
            f"{path}: cannot be loaded: {type(error).__name__}: {error}"
        ) from error
    if not found:
        raise TorchgraftError(f"{path}: defines no rule. Mark a function with @rule.")
    return found


@cache
def all_rules(own_files: Sequence[Path] = ()) -> list[Rule]:
    """A user's rules come first, and replace built-in ones of their name."""
    own = [each for path in own_files for each in _own_rules(path)]
    built_in = {v.name: v for m in rule_modules() for v in vars(m).values() if isinstance(v, Rule)}
    kept = [each for each in built_in.values() if all(each.name != mine.name for mine in own)]
    return [*own, *sorted(kept, key=lambda r: _LAST.index(r.name) if r.name in _LAST else -1)]
