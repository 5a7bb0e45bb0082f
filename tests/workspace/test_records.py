"""A file becomes a record, or gets a message with its line, its key and the cause."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import pytest

from support import write
from torchgraft.errors import TorchgraftError
from torchgraft.workspace.records import (
    FileFormat,
    Key,
    Positive,
    Text,
    Word,
    Words,
    plain,
    read_json,
    read_toml,
)
from torchgraft.workspace.where import Where

SHELF = FileFormat("shelf")


class Cover(StrEnum):
    SOFT = "soft"
    HARD = "hard"


@dataclass(frozen=True)
class Book:
    title: Text
    cover: Cover = Cover.SOFT
    authors: Annotated[Words, Key("by")] = ()
    where: Where = field(default=Where(""), compare=False)


@dataclass(frozen=True)
class Shelf:
    books: tuple[Book, ...] = ()
    room: Word | None = None
    width: Positive = 1.0
    weight: float = 0.0
    photo: Path | None = None
    floor: int | None = None
    loans: dict[str, int] = field(default_factory=dict)


def shelf(tmp_path, text, name="a.toml"):
    read = read_toml if name.endswith(".toml") else read_json
    return read(write(tmp_path, {name: text}) / name, Shelf, SHELF)


def test_what_people_write_is_forgiven(tmp_path):
    text = (
        "room = ' '\nwidth = 2\nphoto = 'a.png'\n[books]\ntitle = 'T'\ncover = ' Hard'\nby = 'A '"
    )
    assert shelf(tmp_path, text) == Shelf(
        (Book("T", Cover.HARD, ("A",)),), None, 2, 0, Path("a.png")
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("# A\nrom = 'a'", "line 2: unknown key 'rom'. Did you mean room?"),
        ("# A\nroom = 1", "line 2: room must be text in quotes, not 1."),
        ("width = nan", "line 1: width must be above 0, not nan."),
        ("weight = true", "line 1: weight must be a number, not True."),
        ("floor = ''", "line 1: floor must be a whole number, not ''."),
        ("books = 1", "line 1: books must be a list, not 1."),
        ("[loans]\na = 1\nb = 'x'", "[loans]: line 3: b must be a whole number, not 'x'."),
        ("[[books]]\ntitle = 'T'\n[[books]]", "[[books]] number 2: line 3: title is missing."),
        ("[[books]]\ntitle = ''", "line 2: title is missing."),
        ("[[books]]\ntitle = 'T'\nby = [1]", "line 3: by must hold text in quotes, not 1."),
        ("[[books]]\ntitle = 'T'\ncover = 'hrad'", "Choose from: soft, hard. Did you mean hard?"),
        ("new = 1\nversion = 2", "line 2: this is version 2 of the shelf format"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, said):
    with pytest.raises(TorchgraftError, match=r"a\.toml: ") as raised:
        shelf(tmp_path, text)
    assert said in str(raised.value)


def test_a_record_knows_its_place(tmp_path):
    second = shelf(tmp_path, "[[books]]\ntitle = 'A'\n[[books]]\ntitle = 'B'").books[1]
    assert second.where.located("lost.", "title").endswith("[[books]] number 2: line 4: lost.")


def test_json_may_have_nulls_new_keys_and_odd_values(tmp_path):
    text = r'{"books": [{"title": "\ud800", "by": null}], "\udc80": 1, "weight": NaN, "photo": "a"}'
    stored = shelf(tmp_path, text, "a.json")
    assert stored.books == (Book("\ud800"),)
    assert math.isnan(stored.weight)
    assert plain(Shelf(photo=stored.photo))["photo"] == "a"


def test_defaults_are_written_too(tmp_path):
    written = plain(shelf(tmp_path, "room = 'hall'"))
    assert written == plain(Shelf(room="hall"))
    assert written["photo"] is None
