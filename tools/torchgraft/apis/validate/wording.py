"""Looks up the texts of `api validate` in English or Chinese. `wording.toml` has them."""

import tomllib
from functools import cache
from pathlib import Path


@cache
def words_in(lang: str, page: str = "evidence") -> dict[str, str]:
    pages = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {key: zh if lang == "zh" else en for key, (en, zh) in pages[page].items()}
