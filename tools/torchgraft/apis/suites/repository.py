"""Finds where a vendor's repository keeps the tests of an API, and how their files begin."""

from collections import Counter
from itertools import takewhile
from pathlib import Path

from torchgraft.apis.specs import Spec
from torchgraft.errors import TorchgraftError


def place_in(repository: Path, spec: Spec) -> Path:
    """Returns the path for a suite, in the deepest folder under `test/` that follows the API's name."""
    if not (folder := repository / "test").is_dir():
        raise TorchgraftError(f"{repository} has no test/ folder. Name the root of a checkout.")
    for part in spec.api.split(".")[1:-1]:
        if (folder / part.strip("_")).is_dir():
            folder /= part.strip("_")
    return folder / f"test_{spec.stem}{'' if spec.stem.endswith('_apis') else '_api'}.py"


def _notice(file: Path) -> str:
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines(keepends=True)
    own = ("#!", "# Owner(s)", "# Generated.", "# mypy:", "# ruff:", "# flake8:")
    comments = takewhile(lambda line: line.startswith("#"), lines)
    text = "".join(line for line in comments if not line.startswith(own))
    return text if "copyright" in text.lower() else ""


def usual_header(repository: Path, place: Path) -> str:
    """Returns the commonest copyright notice among the tests that are nearest to `place`."""
    for folder in takewhile(lambda each: each != repository, place.parents):
        if notices := Counter(filter(None, map(_notice, sorted(folder.glob("test_*.py"))))):
            return max(notices, key=lambda text: (notices[text], text))
    return ""
