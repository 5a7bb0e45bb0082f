"""Knows the names that tie code to the CPU. `cpu_signs.toml` lists and explains them."""

import ast
import re
import sys
from functools import cache

from torchgraft.source.file import SourceFile
from torchgraft.source.name_lists import name_lists, one_of
from torchgraft.source.tensors import MAKER_NAME
from torchgraft.source.units import Unit

_NAMES = name_lists(__file__)


def _name_pattern(parts: list[str], whole: list[str]) -> re.Pattern[str]:
    return one_of(f".*({'|'.join(parts)}).*", *whole, ignore_case=True)


CPU_PACKAGES = re.compile(rf"torch\.({'|'.join(_NAMES['cpu_packages'])})")
ABOUT_THE_CPU = _name_pattern(**_NAMES["about_the_cpu"])
KNOWN_HELPERS = _name_pattern(**_NAMES["known_helpers"])
KNOWN_PACKAGES = {*sys.stdlib_module_names, *_NAMES["known_packages"]["names"]}


@cache
def _is_cpu_word(word: str) -> bool:
    return word == "numpy" or bool(MAKER_NAME.fullmatch(word) or ABOUT_THE_CPU.fullmatch(word))


def _computes_with_numpy(file: SourceFile, unit: Unit) -> bool:
    if not any(file.imports.get(name, "").startswith("numpy") for name in unit.names):
        return False
    called = (file.qualified(node.func) for node in unit.nodes if isinstance(node, ast.Call))
    return any(name.startswith("numpy") and name != "numpy.random.seed" for name in called)


def is_for_the_cpu(file: SourceFile, unit: Unit) -> bool:
    """Tells from its names alone whether a helper may make CPU tensors, or need them."""
    imported = (file.imports[name] for name in unit.names & file.imports.keys())
    if any(map(CPU_PACKAGES.match, imported)) or _computes_with_numpy(file, unit):
        return True
    packages = (f"torch.{name}" for name in unit.attributes if "torch" in unit.names)
    return any(map(CPU_PACKAGES.match, packages)) or any(map(_is_cpu_word, unit.attributes))
