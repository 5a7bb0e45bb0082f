from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, Language
from torchgraft.cli.output import finish
from torchgraft.cli.terminal import project

if TYPE_CHECKING:
    from torchgraft.review.verb import FinishedReview

ReviewFormat = StrEnum("ReviewFormat", "text json sarif github")
FailOn = StrEnum("FailOn", "critical high medium low never")


def _finish(result: "FinishedReview", form: ReviewFormat, lang: str) -> None:
    from torchgraft import __version__
    from torchgraft.review import forms as review_forms
    from torchgraft.review.engine import all_checks

    if form == ReviewFormat.sarif:
        explanations = {each.name: each.explanation for each in all_checks()}
        finish(Format.JSON, review_forms.sarif(result, explanations, __version__), (), result.ok)
    if form == ReviewFormat.json:
        finish(Format.JSON, result.as_json(), (), result.ok)
    lines = (
        review_forms.annotation_lines if form == ReviewFormat.github else review_forms.review_lines
    )
    finish(Format.TEXT, {}, lines(result, lang), result.ok)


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
    fail_on: Annotated[FailOn, Option(help="The least severity that fails.")] = FailOn.high,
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
    backend: Annotated[
        str | None,
        Option(metavar="NAME", help="Know this backend too: a name, or a profile's file."),
    ] = None,
    run: Annotated[
        bool, Option("--run", help="Run the touched tests before and after. This executes them.")
    ] = False,
    findings: Annotated[
        Path | None, Option(metavar="FILE", help="With --post: the JSON of an earlier review.")
    ] = None,
    unconfined: options.Unconfined = False,
) -> None:
    """Find device mistakes and weakened tests in patches."""
    result = project().review(
        paths,
        upstream=upstream,
        release=release,
        source=source,
        diff=diff,
        pr=pr,
        post=post,
        forge=forge,
        api_url=api_url,
        lang=lang,
        fail_on=fail_on,
        fix=fix,
        baseline=baseline,
        update_baseline=update_baseline,
        confirm=confirm,
        python=python,
        backend=backend,
        run=run,
        findings=findings,
        unconfined=unconfined,
    )
    _finish(result, form, lang)
