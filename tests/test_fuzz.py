"""Damaged copies of sound files: a reader takes them, or refuses them with its own error.

TORCHGRAFT_FUZZ=100000 makes it a long run.
"""

import contextlib
import os
import random
import re

import pytest

from support import ROOT
from torchgraft.adapt.settings.adapters import read_adapters
from torchgraft.adapt.settings.decisions import read_decisions
from torchgraft.apis.specs import read_specs
from torchgraft.apis.values import read_values
from torchgraft.backends.profile import load_profile
from torchgraft.diagnose.limits.inferring import infer_limits
from torchgraft.diagnose.limits.inputs import LimitInputs
from torchgraft.diagnose.matrix.known_cells import KnownCells
from torchgraft.diagnose.matrix.model import load_matrix
from torchgraft.diagnose.matrix.output import write_matrix
from torchgraft.errors import TorchgraftError
from torchgraft.patching.diffs.model import PatchError
from torchgraft.patching.folder import PatchSet
from torchgraft.patching.hand_edits import EditConflict, stored_edits
from torchgraft.patching.patchset import PatchedTree
from torchgraft.report.begun_run import read_begun_run
from torchgraft.report.findings import Review
from torchgraft.report.render import render_run
from torchgraft.report.results import read_results
from torchgraft.review.baseline import without_baseline
from torchgraft.review.engine import review_inputs
from torchgraft.review.inputs import Input
from torchgraft.run.expectation_files import read_lists
from torchgraft.run.limits.reading import read_limits
from torchgraft.run.sharding import read_durations
from torchgraft.upstream.lock import read_lock
from torchgraft.workspace.config import read_config

ROUNDS = int(os.environ.get("TORCHGRAFT_FUZZ", "150"))
STORED = ROOT / "tests/compat/stored/v1"
UPSTREAM = STORED / "upstream_tests/sample-1"
PATCH = "patches/sample-1/test/test_scaling.py.patch"
TOKENS = [
    *b'\0 \xff \r \\ " [ ] { } = : , . .. / # - + @@ -1 0 1e999 99999999999 nan null true [] {} "" \\ud800'.split(
        b" "
    ),
    *(
        b"\n",
        b" ",
        b"\t",
        "中".encode(),
        b"--- a/x\n+++ b/../x\n",
        b"@@ -0,0 +1 @@\n",
        b"/dev/null",
    ),
    *(
        b"rename from a\n",
        b"new file mode 100644\n",
        b"\\ No newline at end of file\n",
        b"diff --git ",
    ),
]


def damaged(data, dice):
    for _ in range(dice.randint(1, 3)):
        cut = dice.choice((rb"(?<=\n)", rb'("[^"\n]*"|[\w.]+)', rb"(?<=[^\w])"))
        parts = re.split(cut, data)
        at, other = dice.randrange(len(parts)), dice.choice(parts)
        parts[at] = dice.choice(
            (b"", other, parts[at] * 2, *dice.sample(TOKENS, 2), parts[at] + dice.choice(TOKENS))
        )
        data = b"".join(parts[: at + 1] if dice.random() < 0.05 else parts)
    return data


def apply(path):
    tree = PatchedTree(UPSTREAM)
    applied = tree.apply_named(PatchSet(path.parent), path.name)
    assert not (applied.error and tree.files), "a patch applies whole or not at all"
    assert not any(name.startswith("/") or ".." in name.split("/") for name in tree.files)


def review(path):
    review_inputs([Input(path.name, path.read_bytes())], UPSTREAM)


def review_alone(path):
    review_inputs([Input(path.name, path.read_bytes())])


def results(path):
    run = read_results(path)
    for form in ("text", "json", "markdown", "junit", "html"):
        list(render_run(run, form))


def lists(path):
    read_lists([path])


def proposed_limits(path):
    (out := path.with_name("out.toml")).unlink(missing_ok=True)
    profile = load_profile("sim")
    infer_limits(LimitInputs.read([path], profile), out, profile, lambda: None)


def matrix(path):
    write_matrix(load_matrix([path]), path.with_name("out"))
    proposed_limits(path)


def cells(path):
    known = KnownCells(path, resume=True)
    known.start(known.resumed_header)


READERS = [
    (PATCH, apply),
    ("patches/sample-1/test/test_by_hand.diff", apply),
    (PATCH, review),
    (PATCH, review_alone),
    (
        "adapters/edits/sample-1/test/test_scaling.py.edit",
        lambda file: stored_edits(file.parent, file.stem),
    ),
    ("torchgraft.toml", read_config),
    ("adapters/sample.toml", lambda path: read_adapters(path.parent, "sample-1", ["wording"])),
    ("adapters/verified/sample-1.toml", read_decisions),
    (
        "adapters/apis/cast.toml",
        lambda path: list(map(read_values, read_specs(path.parent).values())),
    ),
    ("backends/acme.toml", lambda path: load_profile(str(path))),
    ("upstream_tests/2.8.0.lock", read_lock),
    ("expectations/sample-1.toml", lists),
    ("expectations/disabled.json", lists),
    ("expectations/paths.yml", lists),
    ("baseline.json", lambda path: without_baseline(Review([]), path)),
    ("build/sample-1/results.json", results),
    ("build/sample-1/results.jsonl", read_begun_run),
    ("build/sample-1/durations.json", read_durations),
    ("../limits-1/limits.toml", lambda path: read_limits([path], None, load_profile("sim"))),
    ("../limits-1/matrix.json", matrix),
    ("../limits-1/cells.jsonl", cells),
    ("../limits-1/triage.json", proposed_limits),
]


@pytest.mark.parametrize(("sample", "read"), READERS, ids=[f"{s} {r.__name__}" for s, r in READERS])
def test_a_damaged_file_raises_nothing_unexpected(tmp_path, sample, read):
    sound, path, dice = (
        (STORED / sample).read_bytes(),
        tmp_path / sample.split("/")[-1],
        random.Random(1),
    )
    path.write_bytes(sound)
    read(path)
    for _ in range(ROUNDS):
        path.write_bytes(data := damaged(sound, dice))
        try:
            with contextlib.suppress(TorchgraftError, PatchError, EditConflict):
                read(path)
        except Exception as error:
            error.add_note(repr(data))
            raise
