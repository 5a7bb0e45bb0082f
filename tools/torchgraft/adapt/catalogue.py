"""Finds the rules: the built-in ones, and a workspace's own."""

import importlib
import pkgutil
import runpy
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import ModuleType

from torchgraft.adapt.sites.rule import Rule
from torchgraft.errors import TorchgraftError

# The first rule with an answer takes a node, so the catch-alls come last.
_LAST = ("wording", "cuda-settings", "capability", "cuda-only", "move-limits")


def rule_modules() -> list[ModuleType]:
    """Loads the built-in rules. They are plug-ins like a user's own, and build on this package."""
    package = importlib.import_module("torchgraft.rules")
    names = sorted(module.name for module in pkgutil.iter_modules(package.__path__))
    return [importlib.import_module(f"{package.__name__}.{name}") for name in names]


def _own_rules(path: Path) -> list[Rule]:
    try:
        found = [value for value in runpy.run_path(str(path)).values() if isinstance(value, Rule)]
    except Exception as error:
        raise TorchgraftError(
            f"{path}: cannot be loaded: {type(error).__name__}: {error}"
        ) from error
    if not found:
        raise TorchgraftError(f"{path}: defines no rule. Mark a function with @rule.")
    if idle := next((each.name for each in found if not each.nodes), None):
        raise TorchgraftError(
            f'{path}: the rule {idle} names no type of node. Write it as @rule("{idle}", ast.Call).'
        )
    return found


@cache
def _built_in_rules() -> list[Rule]:
    values = (value for module in rule_modules() for value in vars(module).values())
    by_name = {value.name: value for value in values if isinstance(value, Rule)}
    first = [each for name, each in by_name.items() if name not in _LAST]
    return [*first, *(by_name[name] for name in _LAST)]


def with_built_in_rules(own: Sequence[Rule]) -> list[Rule]:
    """Puts a user's rules before the built-in ones, and in the place of those of the same name."""
    built_in = _built_in_rules()
    first = [each for each in own if each not in built_in]
    replaced = {each.name for each in first}
    return [*first, *(each for each in built_in if each.name not in replaced)]


@cache
def all_rules(own_files: Sequence[Path] = ()) -> list[Rule]:
    return with_built_in_rules([each for path in own_files for each in _own_rules(path)])
