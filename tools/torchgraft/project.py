"""`Project`: every verb of the command, from Python."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from torchgraft.listener import Listener
from torchgraft.verb import Verb

if TYPE_CHECKING:
    from torchgraft.adapt.editing.verbs import FileStates, OpenedFile
    from torchgraft.adapt.verb import Adaptation
    from torchgraft.apis.replay import ApiReplay
    from torchgraft.apis.verbs.find import ApiTests
    from torchgraft.apis.verbs.generate import ApiSuites
    from torchgraft.apis.verbs.validate import ApiValidation
    from torchgraft.diagnose.limits.exporting import ExportedLimits
    from torchgraft.diagnose.limits.inferring import InferredLimits
    from torchgraft.diagnose.matrix.comparison import MatrixComparison
    from torchgraft.diagnose.matrix.model import Matrix
    from torchgraft.patching.apply import ApplyResult
    from torchgraft.report.history.verb import KeptRuns
    from torchgraft.report.triage import Triage
    from torchgraft.report.verb import Report
    from torchgraft.review.verb import FinishedReview
    from torchgraft.run.verb import FinishedRun
    from torchgraft.sync.doctor import Checkup
    from torchgraft.sync.init import NewWorkspace
    from torchgraft.sync.verb import Synced
    from torchgraft.upgrade.migrating.results import Migration
    from torchgraft.upgrade.picking.verb import Picks
    from torchgraft.upgrade.verb import Upgrades
    from torchgraft.upstream.fetch import Fetched

# The headings of `torchgraft --help`.
PATCHES = "Patches for each release"
RUNNING = "Running the adapted suite"
REVIEW = "The review bot"
APIS = "API suites"
TRIAGE = "Triage"
SET_UP = "Setting up"


class Project:
    """The workspace that holds `folder`. Verbs that are given all their folders need none.

    A method takes the flags of its verb as keyword arguments, with the same defaults. Where a verb
    takes a list, one text will do. Relative paths start at the current folder, as usual in Python.

    A result's `ok` is False where the command would exit with 1. Where it would exit with 2, the
    method raises `TorchgraftError`. Nothing is printed: a `listener` hears of progress and warnings.
    """

    def __init__(
        self, folder: str | os.PathLike[str] = ".", listener: Listener | None = None
    ) -> None:
        self.folder = Path(os.path.abspath(folder))  # noqa: PTH100, as `..` must go but links stay
        self.listener = listener or Listener()

    def __repr__(self) -> str:
        return f"Project({str(self.folder)!r})"

    fetch: Verb[Fetched] = Verb(
        "upstream.fetch:fetch", PATCHES, "Fetch a release's tests, and build its interpreter."
    )
    adapt: Verb[Adaptation] = Verb("adapt.verb:adapt", PATCHES, "Write patches by rule.")
    apply: Verb[ApplyResult] = Verb(
        "upstream.applying:apply", PATCHES, "Write upstream's tests with the patches applied."
    )
    edit: Verb[OpenedFile] = Verb(
        "adapt.editing.verbs:edit",
        PATCHES,
        "Edit an adapted file, and put the change into its patch.",
    )
    refresh: Verb[FileStates] = Verb(
        "adapt.editing.verbs:refresh", PATCHES, "Put edits of the adapted tree into the patches."
    )
    status: Verb[FileStates] = Verb(
        "adapt.editing.verbs:status",
        PATCHES,
        "Show hand edits, open conflicts, broken patches and a stale tree.",
    )
    migrate: Verb[Migration] = Verb(
        "upgrade.migrating.verb:migrate", PATCHES, "Turn hand patches into rules and a few edits."
    )
    upgrade: Verb[Upgrades] = Verb(
        "upgrade.verb:upgrade", PATCHES, "Carry patches and hand edits to another release."
    )
    pick: Verb[Picks] = Verb(
        "upgrade.picking.verb:pick", PATCHES, "Carry the changes of some commits to other releases."
    )

    sync: Verb[Synced] = Verb(
        "sync.verb:sync", RUNNING, "Fetch, adapt, apply, generate, run and report."
    )
    run: Verb[FinishedRun] = Verb(
        "run.verb:run", RUNNING, "Run tests, and give each one a true outcome."
    )
    report: Verb[Report] = Verb("report.verb:report", RUNNING, "Render or compare results.")
    history: Verb[KeptRuns] = Verb(
        "report.history.verb:history",
        RUNNING,
        "List, import or prune the runs that a night is judged against.",
    )
    exec: Verb[int] = Verb(
        "run.interpreter:execute",
        RUNNING,
        "Start the target interpreter in the backend's environment.",
    )
    interpreter: Verb[tuple[Path, dict[str, str]]] = Verb(
        "run.interpreter:interpreter",
        None,
        "Give the program and the environment that `exec` starts.",
    )

    review: Verb[FinishedReview] = Verb(
        "review.verb:review", REVIEW, "Find device mistakes and weakened tests in patches."
    )

    api_validate: Verb[ApiValidation] = Verb(
        "apis.verbs.validate:validate",
        APIS,
        "Find or generate tests, run them, and write the evidence.",
    )
    api_find: Verb[ApiTests] = Verb(
        "apis.verbs.find:find", APIS, "List the upstream tests that exercise an API."
    )
    api_generate: Verb[ApiSuites] = Verb(
        "apis.verbs.generate:generate", APIS, "Write a suite of plain tests for each API."
    )
    api_replay: Verb[ApiReplay] = Verb(
        "apis.replay:replay", APIS, "Run a captured call on the device, against the CPU."
    )

    triage: Verb[Triage] = Verb(
        "diagnose.triage.triaging:triage",
        TRIAGE,
        "Find the op behind each failure, or the faulty ops of any script.",
    )
    matrix: Verb[Matrix] = Verb(
        "diagnose.matrix.filling:matrix",
        TRIAGE,
        "Try every op in every dtype on the device, against the CPU.",
    )
    matrix_join: Verb[Matrix] = Verb(
        "diagnose.matrix.stored:join", None, "Write one matrix from its shards."
    )
    matrix_compare: Verb[MatrixComparison] = Verb(
        "diagnose.matrix.stored:compare", None, "Say what differs between two matrices."
    )
    limits_infer: Verb[InferredLimits] = Verb(
        "diagnose.limits.inferring:infer",
        TRIAGE,
        "Propose the fewest limits that explain what failed.",
    )
    limits_export: Verb[ExportedLimits] = Verb(
        "diagnose.limits.exporting:export",
        TRIAGE,
        "Write limits in a form that PyTorch reads without torchgraft.",
    )

    init: Verb[NewWorkspace] = Verb("sync.init:init", SET_UP, "Make a workspace.")
    doctor: Verb[Checkup] = Verb(
        "sync.doctor:doctor", SET_UP, "Say what is missing here, and how to get it."
    )
    merge_driver: Verb[str] = Verb(
        "adapt.editing.merge_driver:merge_driver",
        SET_UP,
        "Merge two versions of a patch or a hand edit, for git.",
    )
    install_merge_driver: Verb[list[Path]] = Verb(
        "adapt.editing.git_setup:install_merge_driver",
        None,
        "Make git merge patches with torchgraft in this clone.",
    )
