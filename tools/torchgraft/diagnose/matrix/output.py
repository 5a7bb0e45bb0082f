"""Writes a matrix in all its forms, with the script of each cause."""

from dataclasses import replace
from pathlib import Path

from torchgraft.diagnose.matrix.forms import matrix_csv, matrix_markdown, matrix_page
from torchgraft.diagnose.matrix.model import Matrix, script_name
from torchgraft.report.json_text import json_lines
from torchgraft.report.render import write_pieces
from torchgraft.report.shards import shard_suffix
from torchgraft.workspace.generated import replace_generated


def write_matrix(matrix: Matrix, folder: Path) -> Matrix:
    """Returns it with the path of its JSON."""
    stored = folder.absolute() / f"matrix{shard_suffix(matrix.setting.shard)}.json"
    matrix = replace(matrix, stored=stored)
    if stored.is_file():
        stored.replace(stored.with_name(f"previous-{stored.name}"))
    write_pieces(stored, json_lines(matrix.as_json()))
    files = {script_name(cause): cause.script for cause in matrix.causes}
    files[f"{stored.stem}.csv"] = matrix_csv(matrix)
    files[f"{stored.stem}.md"] = "".join(f"{line}\n" for line in matrix_markdown(matrix))
    replace_generated(folder, stored.stem, files)
    write_pieces(stored.with_suffix(".html"), matrix_page(matrix))
    return matrix
