"""Finds where a vendor's repository keeps the tests of an API, and how their files begin."""

import re
from collections import Counter
from itertools import takewhile
from pathlib import Path

from torchgraft.apis.specs import Spec
from torchgraft.errors import TorchgraftError

_LONGEST_STEM = 28
# Their notices come with the tests that are copied from upstream.
_UPSTREAMS = ("meta platforms", "facebook inc")
_FEWEST_NOTICES = 3


def tests_folder(repository: Path) -> Path:
    if not (folder := repository / "test").is_dir():
        raise TorchgraftError(f"{repository} has no test/ folder. Name the root of a checkout.")
    return folder


def place_in(repository: Path, spec: Spec) -> Path:
    """Returns the path for a suite, in the deepest folder under `test/` that follows the API's name.

    It is named after the API, and after the class or module that holds it if there is room.
    """
    folder, owner = tests_folder(repository), ""
    for part in (each.strip("_") for each in spec.api.split(".")[1:-1]):
        folder, owner = (folder / part, "") if (folder / part).is_dir() else (folder, part)
    end = "_apis.py" if spec.shares_file else "_api.py"
    if (in_full := folder / f"test_{spec.stem.removesuffix('_apis')}{end}").exists():
        return in_full
    last = spec.api.rpartition(".")[2].strip("_")
    stem = f"{owner}_{last}" if owner and len(owner + last) < _LONGEST_STEM else last
    while len(stem) > _LONGEST_STEM and "_" in stem:
        stem = stem.rpartition("_")[0]
    return folder / f"test_{stem.lower()}{end}"


def _notice(file: Path) -> str:
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines(keepends=True)
    own = ("#!", "# Owner(s)", "# Generated.", "# mypy:", "# ruff:", "# flake8:")
    comments = takewhile(lambda line: line.startswith("#"), lines)
    return "".join(line for line in comments if not line.startswith(own))


def _holder(notice: str) -> str:
    """Returns the first words of the holder's name, which stay when years and punctuation vary."""
    found = re.search(r"copyright(?: *\(c\))?(.*)", notice.lower())
    return " ".join(re.findall(r"[^\W\d]+", found[1])[:2]) if found else ""


def usual_header(repository: Path) -> str:
    """Returns the repository's own notice: that of the holder whom most notices in its tests name.

    A few notices among many tests may be those of copied files, and then there is none.
    """
    notices = [
        _notice(file) for file in tests_folder(repository).rglob("test_*.py") if file.is_file()
    ]
    holders = Counter(each for each in map(_holder, notices) if each and each not in _UPSTREAMS)
    for holder, count in holders.most_common(1):
        if 2 * count > holders.total() and (count >= _FEWEST_NOTICES or 2 * count > len(notices)):
            texts = Counter(text for text in notices if _holder(text) == holder)
            return max(texts, key=lambda text: (texts[text], text))
    return ""
