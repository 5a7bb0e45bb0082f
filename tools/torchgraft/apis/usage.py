"""Indexes the APIs that each test names. The index of a release is kept in the cache."""

import ast
import json
from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path

from torchgraft.apis.receivers import ReceiverTypes
from torchgraft.apis.spellings import canonical
from torchgraft.backends.vocabulary import Vocabulary, built_in_vocabulary
from torchgraft.ids import join_name
from torchgraft.source.file import SourceFile
from torchgraft.source.parsing import TOO_DEEP, UnreadableSource, source_bytes
from torchgraft.source.syntax import decorators_of, dotted, last_name
from torchgraft.source.units import Test, Unit
from torchgraft.version import __version__
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.cache import cache_folder, cache_key
from torchgraft.workspace.limits import LARGEST_SOURCE
from torchgraft.workspace.parallel import on_all_cores
from torchgraft.workspace.selectors import python_files

_ANY_DEVICE = {"device", "devices", "device_type"}
_OWN_CODE = ("usage.py", "spellings.py", "receivers.py", "receivers.toml")
_SOURCE_PACKAGE = Path(__file__).parent.parent / "source"


class RunsOn(StrEnum):
    """Where a test runs as upstream has it, the most useful first."""

    DEVICE = "device"
    CUDA_GATED = "cuda-gated"
    CPU_ONLY = "cpu-only"


def _names(file: SourceFile, unit: Unit) -> Iterator[str]:
    """Yields what a unit uses: imports in full, methods as `.name` or `Class.name`, tables as `@name`."""
    packages = tuple(
        f"{name}." for name in ("torch", "functorch", *file.vocabulary.vendor_packages)
    )
    receivers = ReceiverTypes(file, unit)
    for node in unit.nodes:
        if not isinstance(node, ast.Name | ast.Attribute):
            continue
        head = dotted(node).partition(".")[0]
        if head in file.imports and head not in unit.bound:
            if (name := file.qualified(node)).startswith(packages):
                yield canonical(name)
        elif isinstance(node, ast.Attribute) and dotted(node.value) != "self":
            kinds = sorted(receivers.of(node.value))
            yield from (f"{kind}.{node.attr}" for kind in kinds)
            if file.call_of(node) and not {"Optimizer", "Graph", "Node"}.intersection(kinds):
                yield f".{node.attr}"
    for decorator in decorators_of(unit.node):
        if isinstance(decorator, ast.Call) and last_name(decorator) in ("ops", "modules"):
            listed = (getattr(each, "left", each) for each in decorator.args[:1])
            yield from (f"@{dotted(each)}" for each in listed)


def _runs_on(file: SourceFile, test: Test) -> RunsOn:
    function = test.node
    on_classes = (name for each in test.classes for unit in each.decorators for name in unit.names)
    if file.conditions.is_gated(function) or any(map(file.vocabulary.cuda_word.search, on_classes)):
        return RunsOn.CUDA_GATED
    takes_device = _ANY_DEVICE.intersection(each.arg for each in function.args.args)
    if takes_device or "device_type" in test.function.names:
        return RunsOn.DEVICE
    return RunsOn.CPU_ONLY


def _file_index(root: Path, vocabulary: Vocabulary, path: str) -> str:
    """Returns one line of JSON: the units that have each name, and the units that each test reaches."""
    try:
        content = source_bytes(root / path)
        if b"def test" not in content:
            return ""
        file = SourceFile(path, content, vocabulary)
        numbers = {unit: number for number, unit in enumerate(file.outline.units)}
        names: dict[str, list[int]] = {}
        for unit, number in numbers.items():
            for name in dict.fromkeys(_names(file, unit)):
                names.setdefault(name, []).append(number)
        tests = [
            (join_name(test.names), _runs_on(file, test), [numbers[u] for u in test.reach])
            for test in file.outline.tests
        ]
        return json.dumps([path, names, tests], separators=(",", ":")) + "\n"
    except (UnreadableSource, RecursionError) as error:
        cause = str(error) if isinstance(error, UnreadableSource) else TOO_DEEP
        return json.dumps([path, cause, []]) + "\n"


def _may_hold(file: Path, words: Sequence[str]) -> bool:
    content = source_bytes(file)
    return len(content) > LARGEST_SOURCE or any(word.encode() in content for word in words)


def usage_index(
    upstream: Path, vocabulary: Vocabulary | None, words: Sequence[str] = ()
) -> list[str]:
    """Returns the index as a line for each file, so that a search decodes only those with its word.

    With `words`, only for the files that have one of them, as parsing all takes long.
    """
    paths = python_files(upstream, "test")
    states = [(p, s.st_size, s.st_mtime_ns) for p in paths if (s := (upstream / p).stat())]
    vocabulary = vocabulary or built_in_vocabulary()
    own_code = map(Path(__file__).with_name, _OWN_CODE)
    code = [path.read_bytes() for path in (*own_code, *sorted(_SOURCE_PACKAGE.glob("*.py")))]
    devices = (vocabulary.cuda, sorted(vocabulary.accelerators), sorted(vocabulary.vendor_packages))
    # Fetching keeps time stamps, so all workspaces share the index of a release.
    stored = cache_folder("usage") / cache_key(__version__, code, devices, states)
    lines: dict[str, str] = json.loads(stored.read_bytes()) if stored.is_file() else {}
    wanted = [path for path in paths if not words or _may_hold(upstream / path, words)]
    if due := [path for path in wanted if path not in lines]:
        lines |= zip(
            due, on_all_cores(partial(_file_index, upstream, vocabulary), due), strict=True
        )
        write_file(stored, json.dumps(lines))
    return [lines[path] for path in wanted if lines[path]]
