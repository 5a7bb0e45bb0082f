"""Reads what a test file does on import, without running it."""

import ast
import contextlib
import hashlib
import os
import pickle
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchgraft.run.ports import may_name_a_port
from torchgraft.run.ranks import starts_ranks
from torchgraft.source.file import SourceFile
from torchgraft.source.parsing import UnreadableSource, source_bytes
from torchgraft.source.source_tree import SourceTree
from torchgraft.source.syntax import Function
from torchgraft.version import __version__
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.cache import cache_folder, cache_key
from torchgraft.workspace.parallel import on_all_cores

_FILES_PER_TASK = 16  # fewer are worth neither another process nor a cache
# Slow to import, and without effect on tests that do not use them.
_PRELOADABLE = (
    "numpy",
    "scipy.stats",
    "torch.testing._internal.common_utils",
    "torch.testing._internal.common_device_type",
    "torch.testing._internal.common_nn",
    "torch.testing._internal.common_methods_invocations",
    "torch.testing._internal.common_modules",
    "torch.testing._internal.common_optimizers",
    "torch._dynamo",
    "torch._dynamo.testing",
    "torch._dynamo.test_case",
    "torch._inductor.test_case",
    "torch._inductor.compile_fx",
)
# The slow part of what torch's test helpers import. The helpers themselves ask for devices as they
# are imported, which starts the runtime.
_BEHIND_THE_HELPERS = (
    *("numpy", "expecttest", "hypothesis", "setuptools", "sympy"),
    *("torch.onnx", "torch._dynamo", "torch.utils.hipify.hipify_python"),
)
_ENVIRONMENT_CALL = re.compile(
    r"(os\.)?environ\.(update|setdefault|pop|clear)|os\.(put|unset)env|"
    r"sys\.argv\.(append|extend|insert|remove|pop)"
)
_ENVIRONMENT_TARGET = re.compile(r"((os\.)?environ|sys\.argv)(\[.*\])?")


@dataclass
class ImportEffects:
    sets_environment: bool = False
    refuses_to_run: bool = False  # it raises if it is run as a script
    imports: set[str] = field(default_factory=set)
    names_imported: list[tuple[str, str]] = field(default_factory=list)  # module, name
    classes: set[str] = field(default_factory=set)  # those that may hold tests
    makes_more: bool = False  # it has test functions outside those classes
    starts_ranks: bool = False
    names_port: bool = False


def _sets_environment(node: ast.AST) -> bool:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return bool(_ENVIRONMENT_CALL.fullmatch(ast.unparse(node.func)))
    if isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
        return bool(_ENVIRONMENT_TARGET.fullmatch(ast.unparse(node)))
    return False


def _refuses(node: ast.AST) -> bool:
    if not (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)):
        return False
    first = node.body[0]
    return isinstance(first, ast.Raise) or ast.unparse(first).startswith("raise_on_run_directly")


def read_import_effects(path: Path) -> ImportEffects:
    try:
        source = source_bytes(path)
        file = SourceFile(path.name, source)
    except (UnreadableSource, OSError):
        return ImportEffects(sets_environment=True)  # the target's Python may read it
    effects = ImportEffects(
        refuses_to_run=any(map(_refuses, file.tree.body)),
        starts_ranks=starts_ranks(source, file.tree),
        names_port=may_name_a_port(source),
    )
    for node in file.scopes.on_import():
        if isinstance(node, ast.Import):
            effects.imports.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            effects.imports.update([module, *(f"{module}.{alias.name}" for alias in node.names)])
            effects.names_imported += [(module, a.name) for a in node.names if not a.asname]
        elif isinstance(node, ast.ClassDef):
            if "Test" in node.name or file.definitions.of(node).tests:
                effects.classes.add(node.name)
        elif isinstance(node, Function):
            effects.makes_more |= file.definitions.of(node).is_test
        else:
            effects.sets_environment |= _sets_environment(node)
    return effects


def _effects_of_many(tree: Path, paths: Sequence[str]) -> dict[str, ImportEffects]:
    """Reads the files through a cache, as every shard and every night would parse a release again."""
    readers = (Path(__file__).with_stem(name) for name in ("import_effects", "ports", "ranks"))
    code = cache_key(__version__, *(each.read_bytes() for each in readers))
    file = cache_folder("imports") / cache_key(str(tree.resolve()), code)
    stored: dict[str, tuple[bytes, ImportEffects]] = {}
    with contextlib.suppress(OSError, pickle.UnpicklingError, EOFError):  # only a cache
        stored = pickle.loads(file.read_bytes())
    digests = {
        path: hashlib.sha256((tree / path).read_bytes()).digest()
        for path in paths
        if os.access(tree / path, os.R_OK)
    }
    known = {path: digest for path, (digest, _) in stored.items()}
    due = [path for path, digest in digests.items() if known.get(path) != digest]
    read = on_all_cores(read_import_effects, [tree / path for path in due], chunk=_FILES_PER_TASK)
    stored |= {path: (digests[path], effects) for path, effects in zip(due, read, strict=True)}
    if len(due) >= _FILES_PER_TASK:
        write_file(file, pickle.dumps(stored))
    return {path: stored[path][1] for path in digests}


class ImportSurvey:
    """What test files do on import, together with the files beside them that they import."""

    def __init__(self, tree: Path, paths: Sequence[str] = ()) -> None:
        """Reads `paths` at once, on all cores. Other files are read when they are reached."""
        self._tree, self._sources = tree, SourceTree(tree)
        self._effects = _effects_of_many(tree, paths)

    def _of(self, path: str) -> ImportEffects:
        if path not in self._effects:
            self._effects[path] = read_import_effects(self._tree / path)
        return self._effects[path]

    def _locate(self, importer: str, module: str) -> str | None:
        """Finds a module among the tests' own files. The tree has torch's only where they are patched."""
        path = self._sources.locate(importer, module)
        return None if path and path.startswith("torch/") else path

    def _reached(self, path: str) -> list[ImportEffects]:
        conftests = ((folder / "conftest.py").as_posix() for folder in Path(path).parents)
        queue = [path, *(each for each in conftests if (self._tree / each).is_file())]
        seen = set(queue)
        for importer in queue:
            siblings = {self._locate(importer, module) for module in self._of(importer).imports}
            new = {sibling for sibling in siblings if sibling} - seen
            seen |= new
            queue += new
        return [self._of(each) for each in queue]

    def needs_fresh_process(self, path: str, vendor_import: str | None) -> bool:
        """Returns whether its environment, or the vendor's changes, must come before torch's helpers."""
        redirection = f"{vendor_import}.contrib"
        return any(
            effects.sets_environment
            or any(name.startswith(redirection) for name in effects.imports)
            for effects in self._reached(path)
        )

    def starts_ranks(self, path: str) -> bool:
        """Returns whether it does, or lies in `distributed`, whose files upstream runs one at a time."""
        is_distributed = "distributed" in Path(path).parent.parts
        return is_distributed or any(effects.starts_ranks for effects in self._reached(path))

    def names_port(self, path: str) -> bool:
        return any(effects.names_port for effects in self._reached(path))

    def worth_preloading(self, paths: Sequence[str], slots: int) -> tuple[str, ...]:
        users: Counter[str] = Counter()
        for path in paths:
            users.update({name for effects in self._reached(path) for name in effects.imports})
        wanted = [name for name in _PRELOADABLE if users[name] > slots or users[name] == len(paths)]
        # torch imports Dynamo on the first optimizer, dispatch mode or meta kernel.
        late = ["torch._dynamo"] if users[_PRELOADABLE[2]] > 2 * slots else []
        return ("torch", *wanted, *late) if paths else ()

    def worth_preloading_before_start(self, paths: Sequence[str], slots: int) -> tuple[str, ...]:
        """Returns what to preload for a device whose runtime does not survive a fork."""
        usual = self.worth_preloading(paths, slots)
        kept = tuple(name for name in usual if name in ("torch", "numpy", "scipy.stats"))
        return (*kept, *_BEHIND_THE_HELPERS) if "torch._dynamo" in usual else kept

    def run_through(self, files: Sequence[str]) -> dict[str, dict[str, str]]:
        """Maps each file to the classes that another of them runs, each with that other file.

        A class runs in its own file, or in the first file that imports it if its own refuses.
        """
        selected = set(files)
        elsewhere: dict[str, dict[str, str]] = {path: {} for path in files}
        for parent in files:
            for module, name in self._of(parent).names_imported:
                child = self._locate(parent, module)
                if child not in selected or child == parent or name not in self._of(child).classes:
                    continue
                if self._of(child).refuses_to_run and name not in elsewhere[child]:
                    elsewhere[child][name] = parent
                # A file that sets its environment means to run them again, in another way.
                elif not self._of(parent).sets_environment and name not in self._of(parent).classes:
                    elsewhere[parent][name] = child
        return elsewhere

    def has_nothing_else(self, path: str, classes: set[str]) -> bool:
        effects = self._of(path)
        whole = bool(classes) and effects.classes <= classes and not effects.makes_more
        return effects.refuses_to_run and whole
