from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchgraft.report.compare import Comparison, compare
from torchgraft.report.history.judging import with_night
from torchgraft.report.render import render_comparison, render_run, write_pieces
from torchgraft.report.results import Run, read_results
from torchgraft.report.shards import (
    RERUN_NAME,
    load_run,
    refuse_to_overwrite,
    results_files,
    with_stored_triage,
)

_FORM_BY_SUFFIX = {".json": "json", ".md": "markdown", ".xml": "junit", ".html": "html"}
FORMS = ("text", *_FORM_BY_SUFFIX.values(), "disabled-tests", "relay")


@dataclass(frozen=True)
class Report:
    subject: Run | Comparison
    form: str

    @property
    def ok(self) -> bool:
        return self.subject.ok

    def pieces(self) -> Iterator[str]:
        """The text a little at a time, as that of a large run takes much memory."""
        if isinstance(self.subject, Comparison):
            return render_comparison(self.subject, self.form)
        return render_run(self.subject, self.form)

    @property
    def text(self) -> str:
        return "".join(self.pieces())


def _later_bad_nights(results: Sequence[Path]) -> Iterator[str]:
    """A night with only a part of the tests does not replace the results of the full run."""
    for rerun in (each / RERUN_NAME for each in results if (each / RERUN_NAME).is_file()):
        later = read_results(rerun)
        recipe = later.setting.recipe
        if recipe and (recipe.device_only or recipe.hw_classification) and not later.ok:
            yield f"A later run of some of these tests has failed. See: torchgraft report {rerun}"


def make_report(
    results: Sequence[Path], form: str | None, out: Path | None, *, is_comparison: bool
) -> Report:
    if out:
        refuse_to_overwrite(out, results)
    form = form or _FORM_BY_SUFFIX.get(out.suffix.lower() if out else "", "text")
    if is_comparison:
        report = Report(compare(load_run(results[:1]), load_run(results[1:])), form)
    else:
        run = with_stored_triage(load_run(results), results)
        run = run.doubting(_later_bad_nights(results))
        report = Report(with_night(run, results_files(results)[0].parent), form)
    if out:
        write_pieces(out, report.pieces())
    return report
