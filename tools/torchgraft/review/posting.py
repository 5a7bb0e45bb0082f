"""Puts a review on a pull request. Posting again updates, and removes what was fixed."""

import re
from collections.abc import Sequence

from torchgraft.report import markdown
from torchgraft.report.findings import SEVERITIES, Finding, Review
from torchgraft.review.forges.base import ChangedFile, Comment, Forge, Refused
from torchgraft.review.forms import WORDS, further_lines, summary_lines

_MOST_INLINE, _MOST_LISTED = 30, 100
# Only at the very start, so that a reply which quotes a comment is not taken for it.
_MARK = re.compile(r"<!-- torchgraft:(\w+) -->")
_SUMMARY = "summary"


def _fenced(text: str, kind: str) -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}{kind}\n{text}\n{fence}"


def _plain_words(text: str) -> str:
    return re.sub(r"\S+", lambda word: markdown.plain(word[0]), text.replace("\n", " "))


def _prose(text: str) -> str:
    """Escapes a message for Markdown. The code that it quotes in backticks may hold anything."""
    # A run counts as one, or two spans would touch and a renderer would pair them otherwise.
    parts = re.split("`+", text)
    parts[0::2] = map(_plain_words, parts[0::2])
    parts[1::2] = map(markdown.code, parts[1::2])
    return "".join(parts)


def _body(finding: Finding, forge: Forge, lang: str) -> str:
    words = WORDS[lang]
    parts = [
        f"<!-- torchgraft:{finding.fingerprint} -->",
        f"**{words[finding.severity]}** {markdown.code(finding.check)}: {_prose(finding.message)}",
        f"{words['when']}: {_prose(finding.trigger)}",
    ]
    parts += map(_prose, further_lines(finding, lang))
    if finding.suggestion is not None:
        # With a control character spelt out, it is no longer the line to put in.
        shown = markdown.visible(finding.suggestion)
        can_apply = forge.has_suggestions and shown == finding.suggestion
        if not can_apply:
            parts.append(f"{words['instead']}:")
        parts.append(_fenced(shown, "suggestion" if can_apply else ""))
    return "\n\n".join(parts)


def _summary(review: Review, rest: Sequence[Finding], lang: str) -> str:
    words = WORDS[lang]
    lines = [
        f"<!-- torchgraft:{_SUMMARY} -->",
        "",
        "### torchgraft review",
        "",
        *summary_lines(review, lang),
        "",
    ]
    items = [
        f"**{words[f.severity]}** {markdown.code(f'{f.file}:{f.file_line}')} {_prose(f.message)}"
        for f in rest
    ]
    if items:
        lines += [words["more"], "", *markdown.bullets(items, _MOST_LISTED)]
    return "\n".join(lines).strip()


def _keep_one(forge: Forge, present: Sequence[Comment], body: str | None) -> None:
    for number, comment in enumerate(present):
        if number > 0 or body is None:
            forge.delete(comment)
        elif comment.body.replace("\r\n", "\n") != body:
            forge.update(comment, body)


def post_review(forge: Forge, files: Sequence[ChangedFile], review: Review, lang: str) -> None:
    """Posts or updates the comments and the summary. Raises Refused if the token cannot write."""
    present: dict[str, list[Comment]] = {}
    for comment in forge.comments():
        if mark := _MARK.match(comment.body):
            present.setdefault(mark[1], []).append(comment)
    shown = {file.path: file.lines for file in files}
    ranked = sorted(review.findings, key=lambda finding: SEVERITIES.index(finding.severity))
    placed = [each for each in ranked if each.file_line in shown.get(each.file, ())][:_MOST_INLINE]
    bodies = {each.fingerprint: _body(each, forge, lang) for each in placed}
    for fingerprint, comments in present.items():
        if fingerprint != _SUMMARY:
            _keep_one(forge, comments, bodies.get(fingerprint))
    fresh = [each for each in placed if each.fingerprint not in present]
    try:
        if fresh:
            forge.post_inline([Comment(bodies[f.fingerprint], f.file, f.file_line) for f in fresh])
    except Refused as refusal:
        if refusal.status not in (400, 418, 422):
            raise
        placed = [each for each in placed if each not in fresh]  # the forge knows the diff better
    summary = _summary(review, [each for each in ranked if each not in placed], lang)
    if _SUMMARY in present:
        _keep_one(forge, present[_SUMMARY], summary)
    else:
        forge.post_summary(summary)
