"""`review`: finds device mistakes and weakened tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from torchgraft import flags
from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.errors import TorchgraftError
from torchgraft.listener import Listener
from torchgraft.options import Argument, Flag
from torchgraft.report.findings import Review
from torchgraft.review import setting as reviewing
from torchgraft.review.baseline import without_baseline, write_baseline
from torchgraft.review.engine import review_inputs
from torchgraft.review.fixing import apply_fixes, rewrite_patches
from torchgraft.review.grouping import grouped
from torchgraft.review.inputs import Input, diff_inputs, in_its_series, is_reviewable, path_inputs
from torchgraft.review.stacking import stacked
from torchgraft.review.stored_review import read_review
from torchgraft.workspace.context import Context
from torchgraft.workspace.places import check_upstream

if TYPE_CHECKING:
    from torchgraft.run.trials import TrialRunner

# Two fixes that undo each other must not go on for ever.
_MOST_FIXES = 10_000
_TEST_SECONDS, _CARDS = 180, 8
# With these statuses a forge says that the token may read, but not comment.
_MAY_NOT_POST = (401, 403, 404, 406)


@dataclass(frozen=True)
class FinishedReview(Review):
    """What `review` found. `findings` has what is left after any fixes and the baseline."""

    fail_on: str = field(default="high", kw_only=True)

    @property
    def ok(self) -> bool:
        return not any(finding.reaches(self.fail_on) for finding in self.findings)


class LocalChange:
    """Files on this machine, or what a range of commits changes in them."""

    branch = ""

    def __init__(self, paths: Sequence[Path], diff: str | None, series: Path | None) -> None:
        self._paths, self._diff, self._series = paths, diff, series

    def inputs(self, upstream: Path | None) -> list[Input]:
        if self._diff:
            return list(diff_inputs(self._diff, self._paths, self._series))
        return list(path_inputs(self._paths, upstream, self._series))


class PullRequestChange:
    def __init__(self, url: str, forge: str | None, api_url: str | None) -> None:
        from torchgraft.review.pull_request import open_pull_request  # httpx is slow to import

        self._pull = open_pull_request(url, forge, api_url)
        self._files = [file for file in self._pull.changed_files() if is_reviewable(file.path)]
        self.branch: str = self._pull.branch

    def inputs(self, upstream: Path | None) -> list[Input]:
        from torchgraft.review.pull_request import pull_inputs

        return list(map(in_its_series, pull_inputs(self._pull, self._files)))

    def post(self, review: Review, lang: str, listener: Listener) -> None:
        from torchgraft.review.forges.base import Refused
        from torchgraft.review.posting import post_review

        try:
            post_review(self._pull, self._files, review, lang)
        except Refused as refusal:
            if refusal.status not in _MAY_NOT_POST:
                raise
            listener.warn([f"the review is not posted, and only printed. {refusal}"])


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
        paths = options.paths
        if not (paths or options.diff or options.pr):
            paths = (context.release(options.release, "a PATH").patches,)
        self._change: LocalChange | PullRequestChange = LocalChange(
            paths, options.diff, options.series
        )
        if options.pr:
            self._change = PullRequestChange(options.pr, options.forge, options.api_url)
        self._release = (
            options.release
            or reviewing.release_of_paths(self._workspace, paths)
            or reviewing.release_of_branch(self._change.branch)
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
        self._inputs = stacked(self._change.inputs(self._upstream), self._upstream)
        return review_inputs(self._inputs, self._upstream, self._options.lang, self._vocabulary)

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

    def _bench(self) -> "TrialRunner":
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
        runner = self._bench() if options.run or options.confirm else None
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
            review = reviewing.confirm(review, self._inputs, self._upstream, runner)
        if self._why_no_upstream and review.alone:
            review = replace(review, notes=[self._why_no_upstream, *review.notes])
        review = replace(review, findings=grouped(review.findings))
        return FinishedReview(**vars(review), fail_on=options.fail_on)

    def post(self, review: Review) -> None:
        if isinstance(self._change, PullRequestChange):
            self._change.post(review, self._options.lang, self._context.listener)


def review(options: ReviewOptions, context: Context) -> FinishedReview:
    with context.listener.working("reviewing"):
        job = _ReviewJob(options, context)
        finished = job.run()
    if options.post:
        job.post(finished)
    return finished
