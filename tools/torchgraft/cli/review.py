"""Prints what `review` did."""

from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import finish
from torchgraft.cli.terminal import terminal_context
from torchgraft.review import forms
from torchgraft.review.engine import all_checks
from torchgraft.review.verb import ReviewOptions, review
from torchgraft.version import __version__


@command(ReviewOptions)
@format_flag("sarif", "github", help="github gives annotations.")
def main(options: ReviewOptions, form: str) -> None:
    result = review(options, terminal_context())
    if form == "sarif":
        explanations = {each.name: each.explanation for each in all_checks()}
        finish("json", forms.sarif(result, explanations, __version__), (), result.ok)
    lines = forms.annotation_lines if form == "github" else forms.review_lines
    finish(form, result.as_json(), lines(result, options.lang), result.ok)
