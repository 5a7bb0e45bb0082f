"""Looks a name up in the groups of `known_calls.toml`."""

from functools import cache

from torchgraft.source.name_lists import name_lists, one_of

_GROUPS = name_lists(__file__)


@cache
def is_in_group(name: str, group: str) -> bool:
    return one_of(*_GROUPS[group]).fullmatch(name) is not None
