"""Knows the names that tie code to the CPU. `cpu_signs.toml` lists and explains them."""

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
    if word in ("type", "device"):  # helpers mostly read these from what they are given
        return False
    return word == "numpy" or bool(MAKER_NAME.fullmatch(word) or ABOUT_THE_CPU.fullmatch(word))


def is_for_the_cpu(file: SourceFile, unit: Unit) -> bool:
    """Tells from its names alone whether a helper may make CPU tensors, or need them."""
    imported = (file.imports[name] for name in unit.names & file.imports.keys())
    if any(CPU_PACKAGES.match(full) or full.startswith(("numpy", "onnx")) for full in imported):
        return True
    packages = (f"torch.{name}" for name in unit.attributes if "torch" in unit.names)
    return any(map(CPU_PACKAGES.match, packages)) or any(map(_is_cpu_word, unit.attributes))
