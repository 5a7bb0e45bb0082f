"""`api find`: finds the upstream tests that exercise an API."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from torchgraft.apis.specs import checked_name
from torchgraft.apis.spellings import canonical, op_name, owning_class
from torchgraft.apis.usage import RunsOn, usage_index
from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.errors import did_you_mean
from torchgraft.ids import TestId


class Via(StrEnum):
    """How a test comes to use an API. The surest first."""

    DIRECT = "direct"
    METHOD = "method"
    HELPER = "helper"
    OPINFO = "opinfo"
    MODULEINFO = "moduleinfo"


_UNREAD = '", []]\n'  # how the index ends the line of a file that it could not read
_MOST_NAMED = 10
_TABLES = {
    Via.OPINFO: ("@op_db", "common_methods_invocations.py"),
    Via.MODULEINFO: ("@module_db", "common_modules.py"),
}
# As methods, these are a list's, a text's or a module's more often than a tensor's.
_COMMON_METHODS = {"add", "split", "sort", "count", "index", "load", "save", "compile", "export"}


@dataclass(frozen=True)
class Hit:
    id: str
    via: str  # a `Via`
    runs_on: str  # a `RunsOn`, or nothing if that is not known

    @property
    def path(self) -> str:
        return TestId.parse(self.id).file


@dataclass(frozen=True)
class Found:
    tests: list[Hit]
    warnings: list[str]


def _tables_with(name: str, torch_folder: Path) -> Iterator[Via]:
    """Yields the tables that have the API. Reading their text is a hundred times quicker than importing."""
    folder, short = torch_folder / "testing/_internal", op_name(name)
    quoted = f"['\"]{re.escape(short)}['\"]"
    entries = {
        Via.OPINFO: rf"(?<!Decorate)Info\(\s*{quoted}|aliases=[(\[][^)\]]*{quoted}",
        Via.MODULEINFO: rf"ModuleInfo\(\s*{re.escape(name)}\b",
    }
    for via, (_, file) in _TABLES.items():
        parts = sorted(folder.glob("opinfo/definitions/*.py")) if via == Via.OPINFO else []
        texts = (p.read_text(errors="replace") for p in (folder / file, *parts) if p.is_file())
        if any(re.search(entries[via], text) for text in texts):
            yield via


def _keys(name: str, tables: list[Via]) -> dict[Via, str]:
    """Returns, for each way of using an API, the name that the index has for it."""
    module, _, last = name.rpartition(".")
    keys = {Via.DIRECT: name}
    if module == "torch.Tensor" or (module == "torch" and last not in _COMMON_METHODS):
        keys[Via.METHOD] = f".{last}"
    elif owner := owning_class(name):
        keys[Via.METHOD] = f"{owner}.{last}"
    return keys | {via: _TABLES[via][0] for via in tables}


def _hits(line: str, keys: dict[Via, str]) -> Iterator[Hit]:
    path, names, tests = json.loads(line)
    users = {via: set(names.get(key, ())) for via, key in keys.items()}
    using = users[Via.DIRECT] | users.get(Via.METHOD, set())
    for test, place, reach in tests:
        via = next((via for via, units in users.items() if reach[0] in units), None)
        if via or not using.isdisjoint(reach):
            yield Hit(str(TestId.of(path, test)), via or Via.HELPER, RunsOn(place))


def _best_first(hits: list[Hit], name: str) -> list[Hit]:
    word = name.rpartition(".")[2].lower().strip("_")
    ways: list[str] = list(Via)
    places: list[str] = list(RunsOn)

    def rank(hit: Hit) -> tuple[int, bool, int]:
        is_named_after_it = word in TestId.parse(hit.id).test.lower()
        return ways.index(hit.via), not is_named_after_it, places.index(hit.runs_on)

    return sorted(hits, key=rank)


def _hint(api: str, name: str, index: list[str]) -> str:
    """Returns a name that some test does use, from torch or from a vendor as `api` is."""
    known = set(re.findall(r'"(torch[\w.]+)":', "".join(index))) - {name}
    known = {each for each in known if each.startswith("torch_") == api.startswith("torch_")}
    return did_you_mean(api, known)


def find_tests(
    api: str,
    upstream: Path,
    torch_folder: Path | None = None,
    vocabulary: Vocabulary | None = None,
    *,
    suggests: bool = True,
) -> Found:
    """Returns the tests that use an API, the best first.

    OpInfo and ModuleInfo entries are in `torch_folder`, the installed package.
    If no test uses the API, it `suggests` near names, for which it parses every file.
    """
    name = canonical(checked_name(api))
    keys = _keys(name, list(_tables_with(name, torch_folder)) if torch_folder else [])
    last_names = {key.rpartition(".")[2].removeprefix("@") for key in keys.values()}
    index = usage_index(upstream, vocabulary, sorted(last_names))
    words = [json.dumps(key) + ":" for key in keys.values()]
    lines = (line for line in index if any(w in line for w in words) and not line.endswith(_UNREAD))
    hits = _best_first([hit for line in lines for hit in _hits(line, keys)], name)
    unread = [json.loads(line) for line in index if line.endswith(_UNREAD)]
    warnings = [f"{path} is not searched: {cause}" for path, cause, _ in unread[:_MOST_NAMED]]
    if more := unread[_MOST_NAMED:]:
        warnings.append(f"this Python cannot parse {len(more)} more files")
    if not torch_folder:
        warnings.append("OpInfo and ModuleInfo entries are left out. Pass --python for them")
    if not hits:
        hint = _hint(api, name, usage_index(upstream, vocabulary)) if suggests else ""
        warnings.append(f"no test uses {api}.{hint}")
    return Found(hits, warnings)
