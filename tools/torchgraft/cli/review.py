from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, Language
from torchgraft.cli.output import counted, finish, warn, working
from torchgraft.errors import TorchgraftError

if TYPE_CHECKING:
    from torchgraft.report.findings import Review
    from torchgraft.review.engine import Input

ReviewFormat = StrEnum("ReviewFormat", "text json sarif github")
Severity = StrEnum("Severity", "critical high medium low never")


def _finish(result: "Review", form: str, lang: str, fail_on: str) -> None:
    from torchgraft import __version__
    from torchgraft.report import review_forms
    from torchgraft.review.engine import all_checks

    ok = not any(finding.reaches(fail_on) for finding in result.findings)
    if form == "sarif":
        explanations = {each.name: each.explanation for each in all_checks()}
        finish(Format.JSON, review_forms.sarif(result, explanations, __version__), (), ok)
    lines = review_forms.annotation_lines if form == "github" else review_forms.review_lines
    finish(
        Format.JSON if form == "json" else Format.TEXT, result.as_json(), lines(result, lang), ok
    )


def review(
    paths: Annotated[
        list[Path] | None, Argument(metavar="PATH", help="Patches, Python files, or folders.")
    ] = None,
    upstream: options.Upstream = None,
    release: options.Release = None,
    source: Annotated[
        str | None,
        Option(metavar="URL|conda-forge|DIR", help="Fetch the release's tests from here."),
    ] = None,
    diff: Annotated[str | None, Option(metavar="RANGE", help="What these commits change.")] = None,
    pr: Annotated[str | None, Option(metavar="URL", help="What this pull request changes.")] = None,
    post: Annotated[bool, Option("--post", help="Comment on the pull request.")] = False,
    forge: Annotated[
        str | None, Option(metavar="github|gitcode", help="For a server of your own.")
    ] = None,
    api_url: Annotated[str | None, Option(metavar="URL", help="The API of that server.")] = None,
    lang: Annotated[Language, Option(help="The language of the findings.")] = Language.en,
    fail_on: Annotated[Severity, Option(help="The least severity that fails.")] = Severity.high,
    fix: Annotated[bool, Option("--fix", help="Apply the safe suggestions.")] = False,
    baseline: Annotated[Path | None, Option(metavar="FILE", help="Findings to pass over.")] = None,
    update_baseline: Annotated[
        bool, Option("--update-baseline", help="Write that file anew.")
    ] = False,
    confirm: Annotated[
        bool, Option("--confirm", help="Run the tests on the simulator. This executes them.")
    ] = False,
    python: options.Python = None,
    form: Annotated[
        ReviewFormat, Option("--format", help="github gives annotations.")
    ] = ReviewFormat.text,
) -> None:
    """Find device mistakes and weakened tests in patches."""
    from torchgraft.review.baseline import without_baseline, write_baseline
    from torchgraft.review.engine import review_inputs
    from torchgraft.review.fixing import apply_fixes
    from torchgraft.review.inputs import diff_inputs, is_reviewable, path_inputs
    from torchgraft.workflows import reviewing
    from torchgraft.workspace.layout import Workspace
    from torchgraft.workspace.places import check_upstream

    if (post and not pr) or (update_baseline and not baseline):
        raise TorchgraftError("--post needs --pr, and --update-baseline needs --baseline FILE.")
    if pr and (paths or diff or fix):
        raise TorchgraftError(
            "--pr reads the pull request itself, so it takes no PATH, --diff or --fix."
        )
    workspace = None if upstream else Workspace.find()
    if not (paths or diff or pr):
        paths = [Workspace.require(instead="a PATH").release(release).patches]
    release = release or reviewing.release_of_paths(workspace, paths or ())
    with working("reviewing"):
        if pr:
            from torchgraft.review.pull_request import open_pull_request, pull_inputs

            pull = open_pull_request(pr, forge, api_url)
            files = [file for file in pull.changed_files() if is_reviewable(file.path)]
            release = release or reviewing.release_of_branch(pull.branch)
        folder, missing = (
            (check_upstream(upstream), "")
            if upstream
            else reviewing.find_upstream(workspace, release, source)
        )

        def read() -> "list[Input]":
            if pr:
                return pull_inputs(pull, files)
            return list(
                diff_inputs(diff, paths or ()) if diff else path_inputs(paths or (), folder)
            )

        result = review_inputs(inputs := read(), folder, lang)
        fixed = 0
        while fix and (count := apply_fixes(result.findings)) and fixed < 10_000:
            fixed, result = fixed + count, review_inputs(inputs := read(), folder, lang)
            if diff:
                break  # the commits still hold the old lines
        if baseline and update_baseline:
            write_baseline(baseline, result)
        result = without_baseline(result, baseline) if baseline else result
        result = reviewing.confirm(result, inputs, folder, python, release) if confirm else result
    notes = [missing] * bool(missing and result.alone) + [f"Fixed {counted(fixed, 'line')}."] * fix
    result = replace(result, notes=notes)
    if post:
        from torchgraft.review.forges.base import Refused
        from torchgraft.review.posting import post_review

        try:
            post_review(pull, files, result, lang)
        except Refused as refusal:
            if refusal.status not in (401, 403, 404, 406):
                raise
            warn([f"the review is not posted, and only printed. {refusal}"])
    _finish(result, form, lang, fail_on)
