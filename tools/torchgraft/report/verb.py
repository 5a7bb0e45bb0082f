"""`report`: renders or compares results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from torchgraft import flags
from torchgraft.errors import TorchgraftError
from torchgraft.options import Argument, Flag
from torchgraft.report.compare import Comparison, compare
from torchgraft.report.history.judging import with_night
from torchgraft.report.render import render_comparison, render_run, write_pieces
from torchgraft.report.results import Run, read_results
from torchgraft.report.results_folder import named_results, results_folder
from torchgraft.report.shards import (
    RERUN_NAME,
    load_run,
    refuse_to_overwrite,
    results_files,
    with_stored_triage,
)
from torchgraft.workspace.context import Context

_FORM_BY_SUFFIX = {".json": "json", ".md": "markdown", ".xml": "junit", ".html": "html"}


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    results: Annotated[
        tuple[Path, ...], Argument("Results files or their folders; shards are merged.", "RESULTS")
    ] = ()
    compare: Annotated[
        tuple[str, str] | None, Flag("What changed from A to B: results, or releases.", "A B")
    ] = None
    release: flags.Release = None
    tree: Annotated[Path | None, Flag("Report the last `run --tree DIR`.", "DIR")] = None
    out: Annotated[Path | None, Flag("Write there, not to stdout.", "FILE")] = None
    format: Annotated[
        Literal["text", "json", "markdown", "junit", "html", "disabled-tests", "relay"] | None,
        Flag("By default text, or what --out ends in."),
    ] = None


@dataclass(frozen=True)
class Report:
    subject: Run | Comparison
    form: str

    @property
    def ok(self) -> bool:
        return self.subject.ok

    def pieces(self) -> Iterator[str]:
        """Yields the text a little at a time, as that of a large run takes much memory."""
        if isinstance(self.subject, Comparison):
            return render_comparison(self.subject, self.form)
        return render_run(self.subject, self.form)

    @property
    def text(self) -> str:
        return "".join(self.pieces())


def _later_bad_nights(results: Sequence[Path]) -> Iterator[str]:
    """Names later runs of a part of the tests that failed. They do not replace the full run."""
    for rerun in (each / RERUN_NAME for each in results if (each / RERUN_NAME).is_file()):
        later = read_results(rerun)
        recipe = later.setting.recipe
        if recipe and (recipe.device_only or recipe.hw_classification) and not later.ok:
            yield f"A later run of some of these tests has failed. See: torchgraft report {rerun}"


def _chosen_results(options: ReportOptions, context: Context) -> list[Path]:
    if options.compare and options.results:
        raise TorchgraftError("--compare takes two results. For shards, name their folder.")
    if options.compare:
        return [named_results(name, context.folder) for name in options.compare]
    if options.results:
        return list(options.results)
    if options.tree:
        return [results_folder(options.tree)]
    return [context.release(options.release, "a results file").build]


def report(options: ReportOptions, context: Context) -> Report:
    results, out = _chosen_results(options, context), options.out
    if out:
        refuse_to_overwrite(out, results)
    form = options.format or _FORM_BY_SUFFIX.get(out.suffix.lower() if out else "", "text")
    if options.compare:
        made = Report(compare(load_run(results[:1]), load_run(results[1:])), form)
    else:
        run = with_stored_triage(load_run(results), results)
        run = run.with_doubts(_later_bad_nights(results))
        made = Report(with_night(run, results_files(results)[0].parent), form)
    if out:
        write_pieces(out, made.pieces())
    return made
