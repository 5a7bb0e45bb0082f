"""Looks up texts in English or Chinese, in the TOML file that lies beside a module."""

import re
from functools import cache

from torchgraft.flags import LANGUAGES
from torchgraft.source.name_lists import name_lists

_tables = cache(name_lists)


@cache
def translated(module_file: str, table: str, language: str) -> dict[str, str]:
    column = LANGUAGES.index(language)
    return {key: texts[column] for key, texts in _tables(module_file)[table].items()}


def retold(module_file: str, english: str, language: str) -> str:
    """Translates a finished message by the table `retold`, in whose English `{}` stands for any text."""
    table = _tables(module_file)["retold"] if language != LANGUAGES[0] else {}
    for form, translation in table.items():
        if match := re.fullmatch(
            "(.*?)".join(map(re.escape, form.split("{}"))), english, re.DOTALL
        ):
            return str(translation).format(*match.groups())
    return english
