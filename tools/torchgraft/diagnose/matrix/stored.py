"""`matrix --join` and `matrix --compare`, which read stored matrices."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from torchgraft.diagnose.matrix.comparison import MatrixComparison
from torchgraft.diagnose.matrix.filling import matrix_folder
from torchgraft.diagnose.matrix.model import Matrix, load_matrix
from torchgraft.diagnose.matrix.output import write_matrix
from torchgraft.errors import TorchgraftError
from torchgraft.options import Argument, Flag
from torchgraft.workspace.context import Context


@dataclass(frozen=True, kw_only=True)
class JoinOptions:
    shards: Annotated[tuple[Path, ...], Argument("The shards, or the folder that holds them.")]
    out: Annotated[Path | None, Flag("By default, beside the first shard.")] = None


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    first: Annotated[str, Argument("A file, a folder or a release.")]
    second: Annotated[str, Argument("A file, a folder or a release.")]


def join(options: JoinOptions, context: Context) -> Matrix:
    if not (paths := options.shards):
        raise TorchgraftError("Name the shards, or the folder that holds them.")
    beside = paths[0] if paths[0].is_dir() else paths[0].parent
    return write_matrix(load_matrix(paths), options.out or beside)


def _named_matrix(name: str, context: Context) -> Matrix:
    """Reads a matrix from a path, or that of a release of this workspace."""
    is_path = Path(name).exists() or name.endswith(".json") or "/" in name or not context.workspace
    return load_matrix([Path(name) if is_path else matrix_folder(context, name)])


def compare(options: CompareOptions, context: Context) -> MatrixComparison:
    first, second = (_named_matrix(name, context) for name in (options.first, options.second))
    return MatrixComparison.of(first, second)
