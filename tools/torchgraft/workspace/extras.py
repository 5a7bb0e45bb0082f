"""The files outside `test/` that upstream's tests read or import."""

import re
from pathlib import Path

from torchgraft.workspace.files import tree_files
from torchgraft.workspace.pytest_settings import PYTEST_FILES

_NATIVE = "aten/src/ATen/native"
# Nothing of torch/, which in an adapted tree stands for a patch to the installed package.
EXTRAS = (
    *(f"{_NATIVE}/{name}.yaml" for name in ("native_functions", "ts_native_functions", "tags")),
    *(
        f"{_NATIVE}/{name}.cpp"
        for name in ("UnaryOps", "BinaryOps", "PointwiseOps", "TensorCompare")
    ),
    "benchmarks/functional_autograd_benchmark",
    "docs/source/quantization.rst",
    "mypy.ini",
    "mypy_plugins",
    "tools",
)
_PYTEST_SECTION = re.compile(rb"(?m)^\[(tool[.:])?pytest[.\]]")
_OF_PYTORCH = b"junit_logging_reruns"  # its own pytest.ini is never used


def pytest_files(root: Path) -> dict[str, bytes]:
    """Returns the files that hold a project's own pytest settings, with their contents."""
    texts = {name: (root / name).read_bytes() for name in PYTEST_FILES if (root / name).is_file()}
    return {
        name: text
        for name, text in texts.items()
        if (name.endswith(".py") or _PYTEST_SECTION.search(text)) and _OF_PYTORCH not in text
    }


def extra_files(root: Path) -> list[str]:
    """Returns the files outside `test/` that `root` has and tests need, as relative paths."""
    found = list(pytest_files(root))
    for name in EXTRAS:
        if (root / name).is_dir():
            found += tree_files(root, name)
        elif (root / name).is_file():
            found.append(name)
    return found
