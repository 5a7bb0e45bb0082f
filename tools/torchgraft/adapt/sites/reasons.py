"""The engine's reasons for leaving a site, and what a user can do. A rule gives its own, as text."""

from enum import Enum, auto


class ReasonKind(Enum):
    OTHER = auto()
    NOT_SELECTED = auto()
    EXCLUDED = auto()
    TAKEN_BACK = auto()
    NEEDLESS = auto()
    UNMOVABLE = auto()
    UNKNOWN_GATE = auto()
    SHARES_CODE = auto()
    SHARES_GATE = auto()
    NOT_FREED = auto()
    NOT_MOVED = auto()
    DEFINED_ELSEWHERE = auto()
    INHERITED = auto()
    NOT_PARSED = auto()
    NEWER_SYNTAX = auto()


_TEXTS = {
    ReasonKind.NOT_SELECTED: "it is not selected",
    ReasonKind.EXCLUDED: "it is excluded",
    ReasonKind.TAKEN_BACK: "taken back: {}",
    ReasonKind.NEEDLESS: "{}",
    ReasonKind.UNMOVABLE: "{}",
    ReasonKind.UNKNOWN_GATE: "{} may be a gate, and its definition cannot be read",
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
_BY_HAND = "Change it by hand with `torchgraft edit`"
_WITH_THE_OTHER = "Select that test too, or see why it stays."
_ADVICE = {
    ReasonKind.OTHER: f"{_BY_HAND}, or write a rule.",
    ReasonKind.NOT_SELECTED: "Select it.",
    ReasonKind.EXCLUDED: "Select it again, or take it out of the adapter's exclude.",
    ReasonKind.TAKEN_BACK: f"{_BY_HAND}, or try again with --verify.",
    ReasonKind.NEEDLESS: "There is nothing to do.",
    ReasonKind.UNMOVABLE: f"{_BY_HAND}.",
    ReasonKind.UNKNOWN_GATE: "If it only asks for devices, add it to a profile's gates.",
    ReasonKind.SHARES_CODE: _WITH_THE_OTHER,
    ReasonKind.SHARES_GATE: _WITH_THE_OTHER,
    ReasonKind.NOT_FREED: f"{_BY_HAND}.",
    ReasonKind.NOT_MOVED: "Name the test with --move, and a run decides.",
    ReasonKind.NOT_PARSED: "Correct the file, or exclude it in an adapter.",
    ReasonKind.NEWER_SYNTAX: "Install torchgraft in a newer Python.",
}
# Naming a test overrules every other reason not to move it.
_FINAL = (ReasonKind.EXCLUDED, ReasonKind.TAKEN_BACK, ReasonKind.NEEDLESS, ReasonKind.UNMOVABLE)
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


def advice_for(reason: str) -> str:
    """Returns a sentence that says what the user can do about a site that is left."""
    if isinstance(reason, Reason) and kind_of(reason.detail) in _FINAL:
        reason = reason.detail
    return _ADVICE.get(kind_of(reason), _ADVICE[ReasonKind.OTHER])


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
