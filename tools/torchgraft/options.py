"""Takes what a Python caller passes. The command line's parser does the same for flags."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from torchgraft.defaults import HARDWARE_CLASSES
from torchgraft.errors import TorchgraftError

PathLike = str | os.PathLike[str]


def as_path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)


def as_text(given: PathLike | None) -> str | None:
    return None if given is None else os.fspath(given)


def as_texts(given: PathLike | Iterable[PathLike] | None) -> tuple[str, ...]:
    """One text counts as a list of one, and not as a list of its letters."""
    if isinstance(given, str | os.PathLike):
        return (os.fspath(given),)
    return tuple(os.fspath(each) for each in given or ())


def as_paths(given: PathLike | Iterable[PathLike] | None) -> tuple[Path, ...]:
    return tuple(map(Path, as_texts(given)))


def check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise TorchgraftError(f"{name} is {value!r}. Choose from: {', '.join(choices)}.")


def check_positive(**numbers: float | None) -> None:
    for name, value in numbers.items():
        if value is not None and not value > 0:
            raise TorchgraftError(f"{name} must be above 0, not {value}.")


def hardware_classes(names: PathLike | Iterable[PathLike] | None) -> tuple[str, ...]:
    """Upstream's names, which it takes in any letter case."""
    classes = tuple(name.strip().upper() for name in as_texts(names))
    for each in classes:
        check_choice("hw_classification", each, HARDWARE_CLASSES)
    return classes
