"""Looks a name up in the groups of `known_calls.toml`."""

from functools import cache

from torchgraft.source.name_lists import name_lists, one_of

KNOWN_CALLS = name_lists(__file__)


@cache
def is_in_group(name: str, *groups: str) -> bool:
    return any(one_of(*KNOWN_CALLS[group]).fullmatch(name) for group in groups)
