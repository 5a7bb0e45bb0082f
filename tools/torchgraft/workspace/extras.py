"""The files outside `test/` that upstream's tests read or import."""

from pathlib import Path

from torchgraft.target.torchgraft_target.pytest_config import (
    PYTEST_FILES,
    is_pytorchs,
    is_read_by_pytest,
)
from torchgraft.workspace.files import tree_files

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


def pytest_files(root: Path) -> dict[str, bytes]:
    """Returns the files that hold a project's own pytest settings, with their contents."""
    texts = {name: (root / name).read_bytes() for name in PYTEST_FILES if (root / name).is_file()}
    return {
        name: text
        for name, text in texts.items()
        if is_read_by_pytest(name, text) and not is_pytorchs(text)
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
