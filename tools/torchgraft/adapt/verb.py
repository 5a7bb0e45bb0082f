"""`adapt`: writes patches by rule."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any

from torchgraft import flags
from torchgraft.adapt.left import left_of_selected
from torchgraft.adapt.patches import AdaptResult, adapt_patches, unchecked_moves
from torchgraft.adapt.settings.adapters import own_rule_files
from torchgraft.adapt.settings.decisions import Decision, read_decisions
from torchgraft.adapt.sites.spelling import NEUTRAL, checked_spelling
from torchgraft.errors import TorchgraftError
from torchgraft.ids import TestId
from torchgraft.options import Flag
from torchgraft.workspace.context import Context
from torchgraft.workspace.files import toml_files
from torchgraft.workspace.layout import Workspace
from torchgraft.workspace.places import PlaceOptions, Places

if TYPE_CHECKING:
    from torchgraft.adapt.verify import Wishes


@dataclass(frozen=True, kw_only=True)
class AdaptOptions(PlaceOptions):
    selectors: flags.Selectors = ()
    move: Annotated[bool, Flag("Move CPU tests to the device too.")] = False
    keep_cpu: Annotated[bool, Flag("As --move, but the tests also keep their run on the CPU.")] = (
        False
    )
    spelling: Annotated[
        str | None,
        Flag(
            "Write moves for one device: npu gives device=\"npu\", and '.npu()' gives that method.",
            "TEXT",
            parse=checked_spelling,
        ),
    ] = None
    undo: Annotated[
        tuple[str, ...], Flag("Take back the rules' changes to these tests.", "SELECTOR")
    ] = ()
    check: Annotated[bool, Flag("Write nothing; fail if out of date.")] = False
    diff: Annotated[bool, Flag("Write nothing; print the patches.")] = False
    merge: Annotated[bool, Flag("Add the rules' changes to hand-made patches.")] = False
    verify: Annotated[bool, Flag("Run each changed test, and take back what fails.")] = False
    python: flags.Python = None
    backend: flags.Backend = None
    jobs: flags.Jobs = None
    timeout: flags.Timeout = None

    def __post_init__(self) -> None:
        if self.verify and (self.check or self.diff):
            raise TorchgraftError("--verify does not go with --check or --diff.")
        if self.keep_cpu and self.spelling not in (None, NEUTRAL):
            raise TorchgraftError(
                "--keep-cpu gives each test its device, so it takes no --spelling."
            )
        if self.undo and (self.verify or (self.moves and not self.selectors)):
            raise TorchgraftError(
                "--undo takes back all changes to its tests. It does not go with --verify, "
                "nor with --move or --keep-cpu unless other tests are selected."
            )

    @property
    def moves(self) -> bool:
        return self.move or self.keep_cpu


@dataclass(frozen=True)
class Verification:
    """What `--verify` found by running the changed tests."""

    held: int  # how many rewrites it confirmed
    decisions: list[Decision]  # the others: taken back, or kept though they could not be tried
    simulated: bool


@dataclass(frozen=True)
class Adaptation(AdaptResult):
    """What `adapt` did. `files` has each selected file, with its status, patch and sites left."""

    verification: Verification | None = field(default=None, kw_only=True)
    is_check: bool = field(default=False, kw_only=True)

    @property
    def outdated(self) -> list[str]:
        """The files whose stored patch differed from what the rules and hand edits give."""
        return [file.path for file in self.files if file.outdated]

    @property
    def diff(self) -> bytes:
        """All patches as one text."""
        return b"".join(file.patch for file in self.files)

    @property
    def ok(self) -> bool:
        return super().ok and not (self.is_check and self.outdated)

    def as_json(self) -> dict[str, Any]:
        if not (verified := self.verification):
            return super().as_json()
        return {
            "simulated": verified.simulated,
            "held": verified.held,
            "decisions": [vars(each) for each in verified.decisions],
            **super().as_json(),
        }


def _unused_settings(workspace: Workspace) -> list[str]:
    """Returns a warning if the workspace has settings that `adapt --upstream` does not read."""
    adapters = workspace.adapters
    if toml_files(adapters) or own_rule_files(adapters) or toml_files(workspace.profiles):
        return ["with --upstream, the workspace's adapters, own rules and profiles are not used."]
    return []


def _wishes(options: AdaptOptions) -> "Wishes":
    return {
        "move": options.moves,
        "keep_cpu": options.keep_cpu,
        "merge": options.merge,
        "undo": options.undo,
        "spelling": options.spelling,
        "insist": True,
    }


def _verified(
    options: AdaptOptions, context: Context, places: Places
) -> tuple[AdaptResult, Verification]:
    # These are slow to import, and most commands run no test.
    from torchgraft.adapt.verify import verify_patches
    from torchgraft.run.preparing import choose_runner, choose_target
    from torchgraft.upstream.interpreters import present_python

    workspace = context.workspace
    is_unasked = not (options.verify or options.python)  # so it must not start a long download
    if workspace and is_unasked and not present_python(workspace.release(options.release)):
        raise TorchgraftError("The release's interpreter is not built yet.")
    target = choose_target(workspace, options.release, options.python)
    with context.listener.testing() as progress:
        runner = choose_runner(
            workspace, target, options.backend, options.timeout, options.jobs, progress=progress
        )
        verified = verify_patches(
            places, options.selectors, runner, doubts_only=not options.verify, **_wishes(options)
        )
    return verified.adapted, Verification(verified.held, verified.decisions, runner.is_simulated)


def _adapted(
    options: AdaptOptions, context: Context, places: Places
) -> tuple[AdaptResult, Verification | None]:
    """Adapts by reading. If the command names a test that is moved in doubt, a run decides."""

    def by_reading(write: bool) -> AdaptResult:
        with context.listener.working("adapting"):
            return adapt_patches(places, options.selectors, write=write, **_wishes(options))

    writes = not (options.check or options.diff)
    names_tests = options.moves and any(TestId.parse(each).names for each in options.selectors)
    decisions = read_decisions(places.decisions)
    if writes and names_tests and unchecked_moves(by_reading(write=False).files, decisions):
        try:
            return _verified(options, context, places)
        except TorchgraftError as error:
            if options.python or options.backend:
                raise
            context.listener.warn([f"no test could be run. {error}"])
    return by_reading(writes), None


def adapt(options: AdaptOptions, context: Context) -> Adaptation:
    places = replace(options.places(context), backend=options.backend)
    if options.upstream and not options.patches:
        context.listener.warn(_unused_settings(context.required_workspace()))
    adapted, verification = (_verified if options.verify else _adapted)(options, context, places)
    adapted = left_of_selected(adapted, options.selectors, places.upstream)
    context.listener.warn(adapted.warnings)
    return Adaptation(**vars(adapted), verification=verification, is_check=options.check)
