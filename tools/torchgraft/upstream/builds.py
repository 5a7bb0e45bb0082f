"""Tells one build of the target's code from another, whatever their version strings say."""

import configparser
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlparse

from torchgraft.upstream.target import Target
from torchgraft.workspace.atomic import write_file
from torchgraft.workspace.cache import cache_folder, cache_key

TORCH, VENDOR, OWN_CODE = "torch", "the vendor's package", "the code on Python's path"
# It tells installations apart, and so differs between machines that have the same packages.
INSTALLED = "the installed packages"
_CODE = re.compile(r"\.(py|dylib|so(\.\d+)*)$")
# Inside a package, its kernels and their settings count too.
_OF_A_PACKAGE = re.compile(rf"{_CODE.pattern}|\.(json|ya?ml|toml|ini|cfg|bin|o)$")


def _code_files(folder: str, without: Collection[str]) -> Iterator[os.DirEntry[str]]:
    """Yields the files of code in a folder. One with none, such as of headers, is not searched."""
    waiting = [(folder, _CODE)]
    while waiting:
        current, wanted = waiting.pop()
        try:
            with os.scandir(current) as found:
                entries = sorted((e for e in found if e.name[0] != "."), key=lambda e: e.name)
        except OSError:
            continue  # Python cannot import from it either
        if any(entry.name == "__init__.py" for entry in entries):
            wanted = _OF_A_PACKAGE
        files = [entry for entry in entries if wanted.search(entry.name) and entry.is_file()]
        yield from files
        if files or current == folder:
            inner = (e.path for e in entries if e.name != "__pycache__" and e.is_dir())
            waiting += ((path, wanted) for path in inner if path not in without)


def code_digest(places: Iterable[Path], without: Collection[Path] = ()) -> str:
    """Hashes the code in these folders or files. They are read only if one has been written to."""
    files: list[tuple[str, str]] = []
    for place in places:
        if place.is_file():
            files.append((place.name, str(place)))
        else:
            found = _code_files(str(place), set(map(str, without)))
            files += ((entry.path.removeprefix(str(place)), entry.path) for entry in found)
    stats = (os.stat(path) for _, path in files)  # noqa: PTH116
    stamps = [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stats]
    remembered = cache_folder("builds") / cache_key(files, stamps)
    if not remembered.is_file():
        write_file(remembered, cache_key([(name, _file_digest(path)) for name, path in files]))
    return remembered.read_text() if files else ""


def _file_digest(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()


def _backend_modules(distribution: Path) -> list[str]:
    """Returns the modules of an installed package that `import torch` loads as backends."""
    file = distribution / "entry_points.txt"
    if not file.is_file() or "torch.backends" not in (text := file.read_text(errors="replace")):
        return []
    points = configparser.ConfigParser(delimiters="=", strict=False, interpolation=None)
    points.read_string(text)
    return list(points["torch.backends"].values()) if points.has_section("torch.backends") else []


def _editable_folders(distribution: Path) -> list[Path]:
    file = distribution / "direct_url.json"
    origin = json.loads(file.read_bytes()) if file.is_file() else {}
    if not origin.get("dir_info", {}).get("editable"):
        return []
    return [Path(unquote(urlparse(origin["url"]).path))]


def build_fingerprint(
    target: Target, vendor_import: str | None, without: Collection[Path] = ()
) -> dict[str, str]:
    """Returns a digest for each part of the target's code.

    The folders of `without` are no part of it.
    """
    installed = sorted(each for site in target.paths for each in site.glob("*.dist-info"))
    modules = [*filter(None, [vendor_import]), *(m for d in installed for m in _backend_modules(d))]
    # Vendors name their packages so, and one may be imported by a test alone.
    modules += (
        each.stem for site in target.paths for each in site.glob("torch_*") if not each.suffix
    )
    names = sorted({re.split(r"[.:]", module)[0] for module in modules})
    vendors = (
        site / f"{name}{end}" for name in names for site in target.paths for end in ("", ".py")
    )
    own = [*target.added_paths, *(f for each in installed for f in _editable_folders(each))]
    own = [path for path in dict.fromkeys(own) if not any(map(path.is_relative_to, without))]
    return {
        TORCH: code_digest([target.torch_folder]),
        VENDOR: code_digest(filter(Path.exists, vendors)),
        OWN_CODE: code_digest(own, [target.torch_folder, *without]),
        INSTALLED: cache_key([(each.name, each.stat().st_mtime_ns) for each in installed]),
    }
