"""Hashes each test file, with all in the tree and the environment that its outcomes depend on.

It reads text and parses nothing. So it may take a word for a file's name, which costs only a rerun.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from torchgraft.patching.adapted_tree import AdaptedTree
from torchgraft.source.source_tree import SourceTree
from torchgraft.target.torchgraft_target.pytest_config import PYTEST_FILES
from torchgraft.workspace.cache import cache_key
from torchgraft.workspace.files import tree_files
from torchgraft.workspace.layout import SUITES_FOLDER
from torchgraft.workspace.pytest_settings import pytest_words
from torchgraft.workspace.upstream_layout import is_other_project, test_folders

_IMPORT = re.compile(rb"import[ \t]+(\([^)]*\)|[\w., \t]*)")
_FROM = re.compile(rb"from[ \t]+([\w.]+)[ \t]+import[ \t]+(\([^)]*\)|[\w., \t]*)")
_QUOTED = re.compile(rb"""["']([\w./-]+)["']""")
_NAME = re.compile(rb"[\w.]+")
# Python or pytest reads these from the folders above a test.
_FROM_ABOVE = {"__init__.py", *PYTEST_FILES}


class Dependencies:
    def __init__(self, tree: Path) -> None:
        self._tree, self._sources = tree, SourceTree(tree)
        self._read = cache(self._digest_and_needs)

    @cached_property
    def _files(self) -> list[str]:
        on_path = (each for each in pytest_words(self._tree, "pythonpath") if each[:1].isalnum())
        tests = test_folders(self._tree)
        is_pytorch = tests and not is_other_project(self._tree)
        folders = (*tests, SUITES_FOLDER, *on_path) if is_pytorch else ("",)
        found = (
            p
            for each in folders
            if (self._tree / each).is_dir()
            for p in tree_files(self._tree, each)
        )
        # Of an adapted tree, it is known which files the tests have only left behind.
        written = AdaptedTree(self._tree).written
        own = (path for path in found if not written or path in written or path.endswith(".py"))
        return [path for path in own if "/." not in f"/{path}"]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Lists each file under its name, and each module under the name that imports it too."""
        found: dict[str, list[str]] = {}
        for path in self._files:
            folder, _, name = path.rpartition("/")
            module = (
                folder.rpartition("/")[2] if name == "__init__.py" else name.removesuffix(".py")
            )
            for each in {name, module} if "." in name else ():
                found.setdefault(each, []).append(path)
        return found

    def _modules(self, path: str, text: bytes) -> Iterator[str]:
        """Yields the files of the modules that it imports anywhere, and of the packages that hold them."""
        pairs = [*_FROM.findall(text), *((b"", names) for names in _IMPORT.findall(text))]
        spelt = {
            (package if package.endswith(b".") or not package else package + b".") + name
            for package, names in pairs
            for name in _NAME.findall(names) or [b"*"]
        }
        for module in (each.decode() for each in spelt if not each.startswith(b"torch.")):
            ends = (found.end() for found in re.finditer(r"[^.]+", module))
            for prefix in (module[:end] for end in ends):
                if prefix.rpartition(".")[2] in self._by_name or prefix == module:
                    yield from self._located(path, prefix)

    def _located(self, importer: str, module: str) -> list[str]:
        # A test may have put any folder on its path.
        if found := self._sources.locate(importer, module):
            return [found]
        end = "/" + module.lstrip(".").replace(".", "/")
        ends = (f"{end}.py", f"{end}/__init__.py")
        namesakes = self._by_name.get(module.rpartition(".")[2], ())
        return [path for path in namesakes if f"/{path}".endswith(ends)]

    def _digest_and_needs(self, path: str) -> tuple[str, set[str]]:
        file = self._tree / path
        content = file.read_bytes() if file.is_file() and os.access(file, os.R_OK) else b""
        if not path.endswith(".py"):
            return hashlib.sha256(content).hexdigest(), set()
        words = {word.decode() for word in set(_QUOTED.findall(content))}
        variables = sorted((name, os.environ[name]) for name in words.intersection(os.environ))
        needs = {each for word in words for each in self._by_name.get(word.rpartition("/")[2], ())}
        digest = hashlib.sha256(content + ascii(variables).encode()).hexdigest()
        return digest, needs | {*self._modules(path, content)}

    def closure(self, paths: Iterable[str]) -> list[str]:
        """Returns these files, and all that they lead to."""
        queue = list(paths)
        folders = {folder for path in queue for folder in PurePosixPath(path).parents}
        above = (str(folder / name) for folder in folders for name in _FROM_ABOVE)
        queue += (each for each in above if (self._tree / each).is_file())
        seen = set(queue)
        for each in queue:
            new = self._read(each)[1] - seen
            seen |= new
            queue += new
        return sorted(seen)

    def digest(self, path: str) -> str:
        return cache_key([(each, self._read(each)[0]) for each in self.closure([path])])

    def digests(self, paths: Iterable[str]) -> dict[str, str]:
        return {path: self.digest(path) for path in paths if (self._tree / path).is_file()}
