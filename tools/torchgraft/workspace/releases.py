"""Release names and versions."""

import re
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.workspace.upstream_layout import is_other_project

Version = tuple[int, ...]
OLDEST: Version = (2, 7)

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/+-]*")


def release_name(given: str) -> str:
    """Returns the one spelling of a release: `v2.8.0` is `2.8.0`."""
    name = given.strip()
    if not _NAME.fullmatch(name) or ".." in name or name.endswith("/"):
        raise TorchgraftError(
            f"{given!r} is no release name. Use one like 2.8.0, release/2.8, main or a commit."
        )
    return name[1:] if re.match(r"[vV]\d+\.\d", name) else name


def folder_name(release: str) -> str:
    return release.replace("/", "-")


def version_of(text: str) -> Version | None:
    """Returns (2, 8, 0) for `2.8.0+cpu`, (2, 8) for `release/2.8`, and None for `main`."""
    match = re.match(r"(?:release[/-]|v)?(\d+)\.(\d+)(?:\.(\d+))?", text.strip())
    return tuple(int(part) for part in match.groups() if part) if match else None


def spelled(version: Version) -> str:
    return ".".join(map(str, version))


def version_in_folder(upstream: Path) -> Version | None:
    """Returns the version in `torch/version.py`, or in the `version.txt` of PyTorch's checkout."""
    module, plain = upstream / "torch/version.py", upstream / "version.txt"
    if module.is_file():
        text = module.read_text(errors="replace")
        if match := re.search(r"""^__version__\b[^=\n]*=\s*['"]([^'"]+)""", text, re.MULTILINE):
            return version_of(match[1])
    is_stated = plain.is_file() and not is_other_project(upstream)
    return version_of(plain.read_text(errors="replace")) if is_stated else None


def torch_version(upstream: Path, release: str | None) -> Version | None:
    """Returns the version of torch for these tests. Another project's release number is not that."""
    named = None if is_other_project(upstream) else version_of(release or "")
    return named or version_in_folder(upstream)
