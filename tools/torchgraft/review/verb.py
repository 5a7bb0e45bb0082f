"""`review`: finds device mistakes and weakened tests."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from torchgraft import flags
from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.errors import TorchgraftError
from torchgraft.options import Argument, Flag
from torchgraft.report.findings import Review
from torchgraft.review import setting as reviewing
from torchgraft.review.baseline import without_baseline, write_baseline
from torchgraft.review.engine import review_inputs
from torchgraft.review.fixing import apply_fixes, rewrite_patches
from torchgraft.review.grouping import grouped
from torchgraft.review.inputs import Input, diff_inputs, in_its_series, path_inputs
from torchgraft.review.stacking import stacked
from torchgraft.review.stored_review import read_review
from torchgraft.workspace.context import Context
from torchgraft.workspace.places import check_upstream

if TYPE_CHECKING:
    from torchgraft.run.trials import TrialRunner

# Two fixes that undo each other must not go on for ever.
_MOST_FIXES = 10_000
_TEST_SECONDS, _CARDS = 180, 8


@dataclass(frozen=True)
class FinishedReview(Review):
    """What `review` found. `findings` has what is left after any fixes and the baseline."""

    fail_on: str = field(default="high", kw_only=True)

    @property
    def ok(self) -> bool:
        return not any(finding.reaches(self.fail_on) for finding in self.findings)


@dataclass(frozen=True, kw_only=True)
class ReviewOptions:
    paths: Annotated[tuple[Path, ...], Argument("Patches, Python files, or folders.", "PATH")] = ()
    series: flags.Series = None
    upstream: flags.Upstream = None
    release: flags.Release = None
    source: Annotated[
        str | None, Flag("Fetch the release's tests from here.", "URL|conda-forge|DIR")
    ] = None
    diff: Annotated[str | None, Flag("What these commits change.", "RANGE")] = None
    pr: Annotated[str | None, Flag("What this pull request changes.", "URL")] = None
    post: Annotated[bool, Flag("Comment on the pull request.")] = False
    findings: Annotated[
        Path | None, Flag("With --post: the JSON of an earlier review.", "FILE")
    ] = None
    forge: Annotated[str | None, Flag("For a server of your own.", "github|gitcode")] = None
    api_url: Annotated[str | None, Flag("The API of that server.", "URL")] = None
    lang: Annotated[flags.Language, Flag("The language of the findings.")] = "en"
    fail_on: Annotated[
        Literal["critical", "high", "medium", "low", "never"],
        Flag("The least severity that fails."),
    ] = "high"
    fix: Annotated[bool, Flag("Apply the safe suggestions.")] = False
    baseline: Annotated[Path | None, Flag("Findings to pass over.", "FILE")] = None
    update_baseline: Annotated[bool, Flag("Write that file anew.")] = False
    backend: Annotated[
        str | None, Flag("Know this backend too: a name, or a profile's file.", "NAME")
    ] = None
    confirm: Annotated[bool, Flag("Run the tests on the simulator. This executes them.")] = False
    run: Annotated[bool, Flag("Run the touched tests before and after. This executes them.")] = (
        False
    )
    python: flags.Python = None
    unconfined: flags.Unconfined = False

    def __post_init__(self) -> None:
        if (self.post and not self.pr) or (self.update_baseline and not self.baseline):
            raise TorchgraftError("--post needs --pr, and --update-baseline needs --baseline FILE.")
        if (self.run or self.confirm) and self.post:
            raise TorchgraftError(
                f"{'--run' if self.run else '--confirm'} executes the patch's code, so it must not "
                "have a token that can post. Save its --format json, and post that in another job "
                "with --post --findings FILE."
            )
        if self.findings and not (self.pr and self.post):
            raise TorchgraftError(
                "--findings is for posting an earlier review. Add --pr and --post."
            )
        if self.pr and (self.paths or self.diff or self.fix):
            raise TorchgraftError(
                "--pr reads the pull request itself, so it takes no PATH, --diff or --fix."
            )


class _ReviewJob:
    def __init__(self, options: ReviewOptions, context: Context) -> None:
        self._options, self._context = options, context
        # An upstream folder that is named outright need not be the workspace's release.
        self._workspace = None if options.upstream else context.workspace
        self._paths = options.paths
        if not (options.paths or options.diff or options.pr):
            self._paths = (context.release(options.release, "a PATH").patches,)
        self._pull = None
        if options.pr:
            from torchgraft.review.pull_request import PullRequest  # httpx is slow to import

            self._pull = PullRequest(options.pr, options.forge, options.api_url)
        self._release = (
            options.release
            or reviewing.release_of_paths(self._workspace, self._paths)
            or reviewing.release_of_branch(self._pull.branch if self._pull else "")
        )
        self._upstream, self._why_no_upstream = self._find_upstream()
        self._vocabulary = self._load_vocabulary()
        self._inputs: list[Input] = []

    def _find_upstream(self) -> tuple[Path | None, str]:
        if self._options.upstream:
            return check_upstream(self._options.upstream), ""
        return reviewing.find_upstream(self._workspace, self._release, self._options.source)

    def _load_vocabulary(self) -> Vocabulary:
        """Loads the backends' names. A faulty profile stops the review only with --backend."""
        backend, upstream, release = self._options.backend, self._upstream, self._release
        try:
            return reviewing.review_vocabulary(self._context.workspace, backend, upstream, release)
        except TorchgraftError as error:
            if backend:
                raise
            self._context.listener.warn([f"{error} The review knows only the built-in backends."])
            return reviewing.review_vocabulary(None, None, upstream, release)

    def _review(self) -> Review:
        if self._pull:
            inputs: Iterable[Input] = map(in_its_series, self._pull.inputs())
        elif self._options.diff:
            inputs = diff_inputs(self._options.diff, self._paths, self._options.series)
        else:
            inputs = path_inputs(self._paths, self._upstream, self._options.series)
        self._inputs = stacked(list(inputs), self._upstream)
        installed = reviewing.installed_torch(self._workspace, self._release, self._options.python)
        return review_inputs(
            self._inputs, self._upstream, self._options.lang, self._vocabulary, installed
        )

    def _fix(self, review: Review) -> Review:
        """Applies the safe fixes. One may show the next, so each round is reviewed again."""
        fixed = 0
        while fixed < _MOST_FIXES and (count := apply_fixes(review.findings)):
            fixed, review = fixed + count, self._review()
            if self._options.diff:
                break  # the commits still hold the old lines
        notes = [f"Fixed {fixed:,} {'line' if fixed == 1 else 'lines'}."]
        if self._upstream and (
            count := rewrite_patches(review.findings, self._inputs, self._upstream)
        ):
            review = self._review()
            notes.append(f"Rewrote {count:,} {'patch' if count == 1 else 'patches'} as git would.")
        return replace(review, notes=notes)

    def _simulator(self) -> "TrialRunner":
        """Returns the simulator, on which the code under review is executed."""
        from torchgraft.backends.profile import load_profile
        from torchgraft.run.preparing import choose_target
        from torchgraft.run.trials import TrialRunner
        from torchgraft.simulator.launch import Simulation, backend_variables
        from torchgraft.upstream.confinement import sandbox_problem

        if not self._options.unconfined and (problem := sandbox_problem()):
            raise TorchgraftError(
                f"The code under review cannot be kept from your files and the network: {problem}. "
                "Install bubblewrap and allow user namespaces, or pass --unconfined if you trust "
                "the code."
            )
        target = choose_target(self._context.workspace, self._release, self._options.python)
        profile, simulation = load_profile("sim"), Simulation(devices=_CARDS)
        backend_variables(target, profile, simulation, check=False)  # it may not compile
        runner = TrialRunner(target, profile, _TEST_SECONDS, simulation=simulation)
        return runner.confined(self._options.unconfined)

    def run(self) -> FinishedReview:
        options = self._options
        if options.findings:
            return FinishedReview(**vars(read_review(options.findings)), fail_on=options.fail_on)
        review = self._review()
        # What may stop the command comes before it changes a file.
        runner = self._simulator() if options.run or options.confirm else None
        if options.fix:
            if options.baseline and not options.update_baseline:
                without_baseline(review, options.baseline)
            review = self._fix(review)
        if runner and options.run:
            from torchgraft.review.proof.proving import proven

            review = proven(
                review, self._inputs, self._upstream, self._vocabulary, runner, options.lang
            )
        if options.baseline:
            if options.update_baseline:
                write_baseline(options.baseline, review)
            review = without_baseline(review, options.baseline)
        if runner and options.confirm:
            review = reviewing.confirm(
                review, self._inputs, self._upstream, self._vocabulary, runner
            )
        if self._why_no_upstream and review.alone:
            review = replace(review, notes=[self._why_no_upstream, *review.notes])
        review = replace(review, findings=grouped(review.findings))
        return FinishedReview(**vars(review), fail_on=options.fail_on)

    def post(self, review: Review) -> None:
        if self._pull:
            self._pull.post(review, self._options.lang, self._context.listener)


def review(options: ReviewOptions, context: Context) -> FinishedReview:
    with context.listener.working("reviewing"):
        job = _ReviewJob(options, context)
        finished = job.run()
    if options.post:
        job.post(finished)
    return finished
