"""Writes the description of a pull request that adds the tests of some APIs."""

from collections.abc import Iterator, Sequence

from torchgraft.apis.validate.evidence import Evidence, Verdict, gutting_score, summary, words_in
from torchgraft.report.markdown import code, plain

_LONGEST_TITLE = 72


def _title(apis: Sequence[str], words: dict[str, str]) -> str:
    """Returns the title that names most APIs and still fits, with their names shortened if need be."""
    for count in range(min(len(apis), 3), 0, -1):
        for parts in (0, 2, 1):
            short = [".".join(api.split(".")[-parts:]) for api in apis[:count]]
            named = words["and"].join(map(code, short))
            named = words["others"].format(named, len(apis) - count) if apis[count:] else named
            title = words["title"].format(named)
            if len(title) <= _LONGEST_TITLE and len(set(short)) == count:
                return title
    return title


def _sent(suite: str) -> str:
    """Returns the path of a suite in its repository, or only the name of one that is still to be placed."""
    return suite if suite.startswith("test/") else suite.rpartition("/")[2]


def _changes(found: Sequence[Evidence], words: dict[str, str]) -> Iterator[str]:
    for each in found:
        if each.suite:
            yield words["suite"].format(code(each.api), code(_sent(each.suite)))
        if each.patches:
            yield words["patches"].format(code(each.api), ", ".join(map(code, each.patches)))
        if each.verdict == Verdict.PASSED and not (each.suite or each.patches):
            yield words["as is"].format(code(each.api))


def pull_request_text(found: Sequence[Evidence], lang: str = "en") -> Iterator[str]:
    words = words_in(lang) | words_in(lang, "pull_request")
    passed = [each for each in found if each.verdict == Verdict.PASSED]
    apis = list(dict.fromkeys(each.api for each in passed or found))
    yield f"# {_title(apis, words)}"
    yield from ("", f"## {words['what']}", "")
    yield from (f"- {line}" for line in dict.fromkeys(_changes(found, words)))
    yield from ("", f"## {words['how']}", "")
    if any(each.setting and each.setting.simulated for each in found):
        yield from (f"**{words['notice']}**", "")
    yield from (words["head"], "|---|---|---|---|")
    for each in found:
        verdict, score = summary(each, lang), gutting_score(each, lang)
        yield f"| {code(each.api)} | {plain(each.release)} | {verdict} | {score} |"
    yield ""
    setups = (
        f"{each.named_versions}, {each.setting.device or 'CPU'}" for each in found if each.setting
    )
    yield from (f"- {plain(text)}" for text in dict.fromkeys(setups))
    yield ""
