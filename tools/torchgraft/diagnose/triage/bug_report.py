"""The text of a bug report for one cause, for the author of the kernel."""

from collections.abc import Iterator

from torchgraft.report.markdown import bullets, code, fenced, plain
from torchgraft.report.results import Setting
from torchgraft.report.triage import RootCause
from torchgraft.source.translations import translated

_TESTS_SHOWN = 50


def bug_report(cause: RootCause, setting: Setting, language: str = "en") -> Iterator[str]:
    """Yields lines of Markdown, for a cause that blames the device."""
    titles, words = (translated(__file__, table, language) for table in ("titles", "words"))
    dtypes, shown = ", ".join(cause.dtypes), cause.reproduction
    title = titles.get(cause.flaw, titles[cause.kind]) if cause.op else words["no dtype"]
    device = plain(setting.device_type or setting.backend)
    title = title.format(op=code(cause.op or ""), device=device, dtypes=plain(dtypes))
    yield from (f"# {title}", "")
    if setting.simulated:
        yield from (f"**{words['simulated']}**", "")
    facts = {
        "torch": setting.torch,
        "vendor": setting.vendor,
        "release": setting.release,
        "backend": setting.backend,
        "chip": setting.device,
        "dtypes": dtypes,
        "call": shown.call if shown else "",
        "trigger": cause.trigger or (shown.trigger if shown else ""),
        "line": f"{cause.path}:{cause.line}" if cause.path else "",
        "layer": cause.module,
        "calls": str(cause.calls or ""),
    }
    yield from bullets([words[key].format(code(value)) for key, value in facts.items() if value])
    if shown:
        if shown.needs_strides:
            yield from (words["strides"], "")
        yield from (f"## {words['reproduce']}", "", words["script"], "")
        yield from fenced(shown.script, "python")
        yield from (f"## {words['expected']}", "", *fenced(shown.expected))
        yield from (f"## {words['got']}", "", *fenced(shown.got))
    if not cause.tests:  # it is a script's
        return
    yield from (f"## {words['blocks'].format(len(cause.tests))}", "")
    yield from (words["examined"].format(cause.examined), "")
    yield from bullets([code(test) for test in cause.tests], _TESTS_SHOWN)
