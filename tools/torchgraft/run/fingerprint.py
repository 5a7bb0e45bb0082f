"""What the results of a run depend on. Every shortcut compares this before it trusts old results.

Each test file has a digest of its own beside it, from `dependencies`.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from torchgraft.backends.profile import Profile
from torchgraft.patching.adapted_tree import AdaptedTree, digest
from torchgraft.report.fingerprint import BACKEND, EXPECTATIONS, FAULTS, LIMITS, TESTS
from torchgraft.report.recipe import JUDGING_OPTIONS
from torchgraft.run.dependencies import Dependencies
from torchgraft.run.request import RunRequest
from torchgraft.run.selection import test_files
from torchgraft.simulator.launch import Simulation
from torchgraft.upstream.builds import build_fingerprint
from torchgraft.upstream.target import Target
from torchgraft.version import __version__
from torchgraft.workspace.cache import cache_key

# With these, upstream's helpers choose which tests there are, and how they run.
_VARIABLE = re.compile(r"PYTORCH_TEST|TORCH_TEST_|(DISABLED|SLOW)_TESTS_FILE|TORCHGRAFT_SIM_FAULTS")
_JUDGING_FLAGS = {each.spellings[-1]: each for each in JUDGING_OPTIONS}
_CHIP, _DEVICES = "--chip", "--devices"
# Their parts are empty unless they are given. `sync --join` compares only those that are given.
OPTIONAL_FLAGS = (
    FAULTS,
    _CHIP,
    _DEVICES,
    *(f for f, each in _JUDGING_FLAGS.items() if each.item is bool),
)
# These change how a test ends, but not which ops it reaches, or whether it uses the device.
JUDGING = (FAULTS, LIMITS, EXPECTATIONS, *_JUDGING_FLAGS)


def _contents(files: Iterable[Path]) -> str:
    return cache_key([digest(file.read_bytes()) for file in files if file.is_file()])


def _shown(value: object) -> str:
    if value is None or isinstance(value, bool):
        return "given" if value else ""
    return f"{value:g}" if isinstance(value, float) else str(value)


def device_fingerprint(
    target: Target, profile: Profile, simulation: Simulation, tree: Path | None = None
) -> dict[str, str]:
    """Returns the parts that do not depend on any test."""
    without = [tree.absolute()] if tree else []
    variables = sorted(item for item in os.environ.items() if _VARIABLE.match(item[0]))
    return {
        **build_fingerprint(target, profile.vendor_import, without),
        "torchgraft": __version__,
        BACKEND: f"{profile.name} {cache_key(profile, *profile.driving)}",
        FAULTS: " ".join(sorted(simulation.faults)),
        _CHIP: simulation.chip or "",
        _DEVICES: str(simulation.devices or ""),
        "the variables for torch's tests": cache_key(variables),
    }


def run_fingerprint(request: RunRequest) -> dict[str, str]:
    """Returns all that decides how a test ends, by the name that a message gives it."""
    tree = request.tree
    patched = sorted(AdaptedTree(tree).patched_torch_files())
    return {
        **device_fingerprint(request.target, request.profile, request.simulation, tree),
        "the patches to torch": _contents(tree / path for path in patched),
        LIMITS: _contents(request.limits),
        EXPECTATIONS: _contents(request.expectations),
        **{flag: _shown(getattr(request, each.name)) for flag, each in _JUDGING_FLAGS.items()},
    }


def shard_fingerprint(request: RunRequest) -> dict[str, str]:
    """Adds one part for all the tests, as a shard has the digests of its own files only."""
    tree = request.tree
    files = Dependencies(tree).closure(test_files(tree))
    return run_fingerprint(request) | {TESTS: _contents(tree / path for path in files)}
