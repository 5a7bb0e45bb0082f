"""Prints what `api validate` did."""

from collections.abc import Iterator

from torchgraft.apis.validate.evidence import summary
from torchgraft.apis.verbs.validate import ApiValidation, ValidateOptions, validate
from torchgraft.cli.api_generate import grade_lines
from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import finish, shown
from torchgraft.cli.terminal import terminal_context
from torchgraft.report.summary import SIMULATED_NOTICE


def _lines(done: ApiValidation) -> Iterator[str]:
    root = done.site.root
    for each in done.apis:
        yield f"{each.api} on {each.release}: {summary(each)}"
        yield from (f"  {note}" for note in each.notes if note not in done.site.notes)
        yield from (f"  {shown(root / path)}" for path in (*each.patches, each.suite) if path)
        yield from grade_lines(each.grade)
        if each.spec:
            yield f"  Fill in {shown((root / each.spec).resolve())}"
    yield from (f"Wrote {shown(spec)}, from which its suite is made again" for spec in done.specs)
    if done.simulated:
        yield SIMULATED_NOTICE
    if done.pull_request:
        yield f"Text for the pull request: {shown(done.pull_request)}"
    yield f"Evidence: {shown(done.evidence)}"


@command(ValidateOptions)
@format_flag()
def main(options: ValidateOptions, form: str) -> None:
    done = validate(options, terminal_context())
    finish(form, done.as_json(), _lines(done), done.ok)
