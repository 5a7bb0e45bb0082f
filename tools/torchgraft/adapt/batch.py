"""Adapts many files on all cores, and remembers the answers."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from torchgraft.adapt.catalogue import all_rules
from torchgraft.adapt.engine import FileChanges, adapt_source, substituted, vocabulary_of
from torchgraft.adapt.helpers.index import HelperIndex
from torchgraft.adapt.helpers.summary import Summary, Traits, summarise
from torchgraft.adapt.judging.stage import LeftSite
from torchgraft.adapt.settings.file_settings import FileSettings
from torchgraft.adapt.sites.findings import RuleFailed
from torchgraft.adapt.sites.reasons import as_stored, from_stored
from torchgraft.adapt.summarising import summary_of
from torchgraft.adapt.writing.formatting import formatted_as_before, formatter_stamp
from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.patching.diffs.writer import make_diffs
from torchgraft.source.file import SourceFile
from torchgraft.source.parsing import UnreadableSource, source_bytes
from torchgraft.upstream.added_modules import is_added_module
from torchgraft.workspace.atomic import replacing
from torchgraft.workspace.cache import cache_folder, cache_key
from torchgraft.workspace.parallel import on_all_cores

# Large enough that one call of git is cheap beside it, small enough to keep the cores even.
_BYTES_PER_TASK = 600_000
_OLDER_ANSWERS = 3000
_PACKAGE = Path(__file__).parent.parent


@dataclass(frozen=True)
class RuleOutput(FileChanges):
    """The changes as they are cached, with a diff in place of the file's new content."""

    diff: bytes = b""
    read: dict[str, str] = field(default_factory=dict)  # the other files that it rests on, hashed


def _hash(root: Path, path: str) -> str:
    content = source_bytes(root / path) if (root / path).is_file() else b""
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()[:16]


def helper_index(
    root: Path,
    own_rules: tuple[Path, ...],
    settings: Callable[[str], FileSettings],
    vocabulary: Vocabulary,
) -> HelperIndex:
    """Makes the index of helpers. `settings` says how a file is adapted if a test needs it."""

    def summary(path: str, index: HelperIndex) -> Summary:
        own = settings(path)
        try:
            content = substituted(source_bytes(root / path), own.substitutions)
            file = SourceFile(path, content, vocabulary_of(own), index.gates)
            if is_added_module(content):
                return summarise(file, dict.fromkeys(file.outline.units, Traits()))
            found = summary_of(file, all_rules(own_rules), own, index)
            file.discard()
            return found
        except (OSError, UnreadableSource, RecursionError, RuleFailed):
            return Summary(path)  # adapting that file reports it

    return HelperIndex(root, summary, vocabulary)


def _adapt_some(
    index: HelperIndex, own_rules: tuple[Path, ...], files: Sequence[tuple[str, FileSettings]]
) -> dict[str, RuleOutput]:
    contents = {path: source_bytes(index.root / path) for path, _ in files}
    adapted = {}
    read: dict[str, set[str]] = {}
    for path, settings in files:
        index.read = read[path] = set()
        adapted[path] = adapt_source(path, contents[path], settings, all_rules(own_rules), index)
    hashes = {path: _hash(index.root, path) for path in set().union(*read.values())}
    changes = {p: (contents[p], each.content) for p, each in adapted.items() if each.content}
    diffs = make_diffs(formatted_as_before(index.root, changes))
    return {
        path: RuleOutput(
            **{name: value for name, value in vars(each).items() if name != "content"},
            diff=diffs.get(path, b""),
            read={other: hashes[other] for other in sorted(read[path])},
        )
        for path, each in adapted.items()
    }


def _tasks(
    root: Path, files: Mapping[str, FileSettings]
) -> Iterator[list[tuple[str, FileSettings]]]:
    sizes = {path: (root / path).stat().st_size for path in files}
    task, size = [], 0
    for path in sorted(files, key=lambda path: -sizes[path]):
        task.append((path, files[path]))
        size += sizes[path]
        if size > _BYTES_PER_TASK:
            yield task
            task, size = [], 0
    if task:
        yield task


def _computed(
    index: HelperIndex, files: Mapping[str, FileSettings], own_rules: tuple[Path, ...]
) -> dict[str, RuleOutput]:
    tasks = list(_tasks(index.root, files))
    done = on_all_cores(partial(_adapt_some, index, own_rules), tasks, chunk=1)
    return {path: output for outputs in done for path, output in outputs.items()}


def _stored(file: Path, keys: Mapping[str, str]) -> dict[str, RuleOutput]:
    found = {}
    try:
        with file.open() as lines:
            for line in lines:
                if path := keys.get(line[:40]):
                    row = json.loads(line[40:])
                    row["left"] = [
                        LeftSite(n, test, from_stored(why)) for n, test, why in row["left"]
                    ]
                    found[path] = RuleOutput(**row | {"diff": row["diff"].encode("latin-1")})
    except (OSError, ValueError, TypeError, KeyError):
        return {}  # only a cache
    return found


def _store(file: Path, keys: Mapping[str, str], outputs: Mapping[str, RuleOutput]) -> None:
    """Writes the cache. Older answers stay too, as a run over a few files often comes between full ones."""
    with replacing(file) as new:
        for key, path in keys.items():
            output = outputs[path]
            left = [(line, test, as_stored(why)) for line, test, why in output.left]
            row = vars(output) | {"diff": output.diff.decode("latin-1"), "left": left}
            new.write(f"{key}{json.dumps(row)}\n".encode())
        if file.is_file():
            with file.open("rb") as old:
                others = (line for line in old if line[:40].decode("latin-1") not in keys)
                new.writelines(islice(others, _OLDER_ANSWERS))


def rule_outputs(
    root: Path,
    files: Mapping[str, FileSettings],
    own_rules: tuple[Path, ...],
    index: HelperIndex,
    context: str,
) -> dict[str, RuleOutput]:
    """Adapts the files, or reads their cache. `context` is all else that the index depends on."""
    packages = (_PACKAGE / name for name in ("rules", "adapt", "source", "backends", "upstream"))
    sources = sorted(
        p for each in packages for kind in ("*.py", "*.toml", "*.txt") for p in each.rglob(kind)
    )
    code = hashlib.sha256(b"".join(path.read_bytes() for path in (*sources, *own_rules))).digest()
    code += hashlib.sha256(ascii((context, formatter_stamp(root))).encode()).digest()
    keys = {}
    for path, settings in files.items():
        digest = hashlib.sha1(code + ascii((path, settings)).encode(), usedforsecurity=False)
        digest.update(source_bytes(root / path))
        keys[digest.hexdigest()] = path
    cache = cache_folder("adapted") / cache_key(str(root.resolve()))
    stored = _stored(cache, keys)
    hashes = {p: _hash(root, p) for p in {other for each in stored.values() for other in each.read}}
    outputs = {path: each for path, each in stored.items() if each.read.items() <= hashes.items()}
    if missing := {path: settings for path, settings in files.items() if path not in outputs}:
        outputs |= _computed(index, missing, own_rules)
        _store(cache, keys, outputs)
    return {path: outputs[path] for path in files}
