"""Finds test names and imports in a file without parsing it."""

import re
from collections.abc import Iterator

_FROM_IMPORT = re.compile(rb"from ([\w.]+) import +(\([^)]*\)|.*)")
_PLAIN_IMPORT = re.compile(rb"\n[ \t]*import ([\w.]+)")
_TEST_FUNCTION = re.compile(rb"def (test\w*)")


def spelt_test_names(content: bytes) -> set[str]:
    """Returns the bare names of a file's test functions, also those in its strings and comments.

    This serves to index a whole release, and a file that only a newer Python can parse.
    """
    return {name.decode() for name in _TEST_FUNCTION.findall(content)}


def spelt_imports(content: bytes) -> Iterator[tuple[str, list[str]]]:
    """Yields each imported module with the names that are taken from it, which may be `*`.

    Like `spelt_test_names`, it also finds those in strings and comments.
    """
    for module in _PLAIN_IMPORT.findall(b"\n" + content):
        yield module.decode(), []
    for module, names in _FROM_IMPORT.findall(content):
        yield module.decode(), ["*"] if names.startswith(b"*") else spelt_words(names)


def spelt_words(content: bytes) -> list[str]:
    return [word.decode() for word in re.findall(rb"\w+", content)]
