"""Prints what `api generate` did."""

from collections.abc import Iterator, Sequence

import click

from torchgraft.apis.suites.generate import Suite, SuiteStatus
from torchgraft.apis.validate.evidence import grade_score
from torchgraft.apis.verbs.generate import GenerateOptions, generate
from torchgraft.cli.command import command, format_flag
from torchgraft.cli.output import counted, finish, shown
from torchgraft.cli.terminal import terminal_context
from torchgraft.target.torchgraft_target.questions import Grade


def grade_lines(grade: Grade) -> Iterator[str]:
    """Yields a suite's grade, and the branches and arguments that it misses."""
    missed = grade.missed()
    if grade.branches:
        yield f"  {grade_score(grade)}"
    yield from (f"  Not reached: line {branch}" for branch in missed["branches"])
    if missed["arguments"]:
        yield f"  Not shown to matter: {', '.join(missed['arguments'])}"


def suite_lines(suites: Sequence[Suite]) -> Iterator[str]:
    for suite in suites:
        if suite.path and suite.status == SuiteStatus.GENERATED:
            tests = counted(suite.tests, "test")
            yield f"{suite.api}: {tests} in {shown(suite.path)}, with inputs from {suite.inputs}"
            if suite.gutted:
                noticed = f"{sum(suite.gutted.values())} of {counted(len(suite.gutted), 'way')}"
                yield f"  It fails if the API is gutted, in {noticed} tried."
            yield from grade_lines(suite.grade)
        elif suite.spec:
            yield f"{suite.api}: no suite, as {suite.reason}. Fill in {shown(suite.spec)}"
        else:
            yield f"{suite.api}: {suite.status}: {suite.reason}"


@command(GenerateOptions)
@click.option("--left-out", is_flag=True, help="List the tests that do not apply, and why.")
@format_flag()
def main(options: GenerateOptions, left_out: bool, form: str) -> None:
    made = generate(options, terminal_context())
    lines = list(suite_lines(made.apis)) or [f"{made.specs} holds no spec."]
    if left_out:
        lines += [f"{s.api}: {test}: {why}" for s in made.apis for test, why in s.left_out.items()]
    finish(form, made.as_json(), lines, made.ok)
