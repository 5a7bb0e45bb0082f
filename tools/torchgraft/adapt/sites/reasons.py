"""The engine's reasons for leaving a site. A rule gives its own, as plain text."""

from enum import Enum, auto


class ReasonKind(Enum):
    OTHER = auto()
    SHARES_CODE = auto()
    SHARES_GATE = auto()
    NOT_FREED = auto()
    NOT_MOVED = auto()
    DEFINED_ELSEWHERE = auto()
    INHERITED = auto()
    NOT_PARSED = auto()
    NEWER_SYNTAX = auto()


_TEXTS = {
    ReasonKind.SHARES_CODE: "it shares code with {}, which stays",
    ReasonKind.SHARES_GATE: "it shares a gate with {}, which stays",
    ReasonKind.NOT_FREED: "rewritten, but not freed: {}",
    ReasonKind.DEFINED_ELSEWHERE: "{} is defined elsewhere, and may make CPU tensors",
    ReasonKind.INHERITED: "{} is inherited from elsewhere, and may make CPU tensors",
    ReasonKind.NOT_MOVED: "not moved: {}",
    ReasonKind.NOT_PARSED: "this Python cannot parse the file: {}",
    ReasonKind.NEWER_SYNTAX: "this Python cannot parse the file, which may need a newer one: {}",
}
# The same without the test's name, so that a census counts them together.
_SUMMARIES = {
    ReasonKind.SHARES_CODE: "it shares code with a test that stays",
    ReasonKind.SHARES_GATE: "it shares a gate with a test that stays",
}
UNPARSED = (ReasonKind.NOT_PARSED, ReasonKind.NEWER_SYNTAX)


class Reason(str):
    """The text of a reason, which also knows its kind. Code asks `kind_of`, never the words."""

    kind: ReasonKind
    detail: str

    def __new__(cls, kind: ReasonKind, detail: str) -> "Reason":
        reason = super().__new__(cls, _TEXTS[kind].format(detail))
        reason.kind, reason.detail = kind, detail
        return reason

    def __reduce__(self) -> tuple[type["Reason"], tuple[ReasonKind, str]]:
        return Reason, (self.kind, self.detail)


def kind_of(reason: str) -> ReasonKind:
    return reason.kind if isinstance(reason, Reason) else ReasonKind.OTHER


def general_form(reason: str) -> str:
    if not isinstance(reason, Reason):
        return reason
    return _SUMMARIES.get(reason.kind) or _TEXTS[reason.kind].format(general_form(reason.detail))


# Plain text, or the name of a kind and the detail.
StoredReason = str | list["StoredReason"]


def as_stored(reason: str) -> StoredReason:
    return [reason.kind.name, as_stored(reason.detail)] if isinstance(reason, Reason) else reason


def from_stored(stored: StoredReason) -> str:
    if isinstance(stored, str):
        return stored
    kind, detail = stored
    return Reason(ReasonKind[str(kind)], from_stored(detail))
