"""Looks up texts in English or Chinese, in the TOML file that lies beside a module."""

from functools import cache

from torchgraft.flags import LANGUAGES
from torchgraft.source.name_lists import name_lists


@cache
def translated(module_file: str, table: str, language: str) -> dict[str, str]:
    column = LANGUAGES.index(language)
    return {key: texts[column] for key, texts in name_lists(module_file)[table].items()}
