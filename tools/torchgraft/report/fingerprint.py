"""Compares what two sets of results depend on, and names what differs."""

from collections.abc import Collection, Mapping, Sequence

from torchgraft.report.results import Setting

TESTS, BACKEND, CHIP, FAULTS = "the tests", "the backend", "the chip", "--fault"
LIMITS, EXPECTATIONS, SELECTION = "the limits", "the expectations", "the selection"
Fingerprint = Mapping[str, str]


def whole_fingerprint(setting: Setting) -> dict[str, str]:
    """Returns the stored fingerprint with the versions and the chip.

    Older results have only those.
    """
    return {
        "the commit of the tests": setting.commit,
        "the version of torch": setting.torch,
        "the commit of torch": setting.torch_commit,
        "the vendor's version": setting.vendor,
        BACKEND: setting.backend,
        CHIP: setting.device,
        **setting.fingerprint,
    }


def differing(one: Fingerprint, other: Fingerprint, but: Collection[str] = ()) -> list[str]:
    """Returns the names of the parts that both fingerprints have, and in which they differ."""
    return [name for name in one if name not in but and other.get(name, one[name]) != one[name]]


def named(parts: Sequence[str], then: Fingerprint, now: Fingerprint) -> str:
    """Lists the parts in words. A flag or a chip is shown with its two values."""

    def shown(part: str) -> str:
        is_readable = part.startswith("-") or part in (CHIP, SELECTION)
        values = " and ".join(each[part] or "none" for each in (then, now))
        return f"{part} ({values})" if is_readable else part

    return ", ".join(map(shown, parts))
