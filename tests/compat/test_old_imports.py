"""old_imports.json has the public names of each released module, and how each could be called.

A name that the manual does not show is taken out of it when it changes.
"""

import importlib
import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest

OLD = json.loads(Path(__file__).with_name("old_imports.json").read_text())


def refusal(target, parameters):
    """Why a call that once worked no longer does. `a=` is optional, and `*` is as in Python."""
    names = parameters.split()
    positional = names[: names.index("*")] if "*" in names else names
    by_name = names[len(positional) + 1 :]
    calls = (
        ([*positional], {name.rstrip("="): name for name in by_name}),
        ([], {name.rstrip("="): name for name in [*positional, *by_name]}),
        ([], {name: name for name in [*positional, *by_name] if not name.endswith("=")}),
    )
    for arguments, keywords in calls:
        try:
            bound = inspect.signature(target).bind(*arguments, **keywords).arguments
        except TypeError as error:
            return str(error)
        for name, given in bound.items():
            if isinstance(given, str) and given.rstrip("=") != name:
                return f"{given.rstrip('=')} now goes to {name}"
    return None


def faults(module, names):
    for name, parameters in names.items():
        target = module
        try:
            for part in name.split("."):
                fields = getattr(target, "__dataclass_fields__", {})
                target = fields[part] if part in fields else getattr(target, part)
        except AttributeError:
            yield f"{name} is gone"
            continue
        if parameters is not None and (why := refusal(target, parameters)):
            yield f"{name}({parameters}): {why}"


@pytest.mark.parametrize("module", OLD)
def test_every_released_name_is_still_there(module):
    assert not list(faults(importlib.import_module(f"torchgraft.{module}"), OLD[module]))


def test_a_name_that_never_was_is_an_ordinary_error():
    with pytest.raises(ImportError, match="cannot import name 'no_such_name'"):
        from torchgraft.run.runner import no_such_name  # noqa: F401
    with pytest.raises(ModuleNotFoundError, match=r"torchgraft\.run\.no_such_module"):
        importlib.import_module("torchgraft.run.no_such_module")


def test_torchgraft_itself_uses_no_forwarder():
    script = """
import importlib, pkgutil, sys, torchgraft
for each in pkgutil.walk_packages(torchgraft.__path__, "torchgraft."):
    if each.name.split(".")[1] not in ("compat", "__main__"):
        importlib.import_module(each.name)
print(*(name for name in sys.modules if name.startswith("torchgraft.compat.")))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
