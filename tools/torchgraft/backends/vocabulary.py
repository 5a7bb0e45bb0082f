"""The one place that knows what a gate, a device string, a vendor's module or a library is called."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path

from torchgraft.backends import torch_names
from torchgraft.backends.accelerator import Accelerator
from torchgraft.backends.profile import Profile, load_profile, profile_files
from torchgraft.errors import TorchgraftError
from torchgraft.workspace.releases import OLDEST, Version

CUDA = "cuda"


def any_of(words: Iterable[str]) -> str:
    """Returns a regular expression for just these words. With no words it matches nothing."""
    ordered = sorted(set(words), key=lambda word: (-len(word), word))
    return f"(?:{'|'.join(map(re.escape, ordered)) or '(?!)'})"


@dataclass(frozen=True)
class Vocabulary:
    """The names that test code uses for devices. Get one from `load_vocabulary`.

    It cannot be changed, and it can be hashed and pickled.
    """

    cuda: Accelerator  # what upstream's tests are written for
    targets: tuple[Accelerator, ...]  # what they may be adapted to. The chosen backend is first
    version: Version = OLDEST

    def release_has(self, name: str) -> bool:
        """Returns whether this release of torch has a name that `torch_names.FIRST_RELEASE` lists."""
        return self.version >= torch_names.FIRST_RELEASE[name]

    # Devices

    @cached_property
    def accelerators(self) -> dict[str, Accelerator]:
        """CUDA and the targets, by device type."""
        return {each.device_type: each for each in (self.cuda, *self.targets)}

    @cached_property
    def target_types(self) -> tuple[str, ...]:
        """The targets' device types, such as `npu` and `xpu`, without `cuda`."""
        return tuple(each.device_type for each in self.targets)

    @cached_property
    def device_types(self) -> tuple[str, ...]:
        """Every device type that may end the name of a generated test class."""
        unprofiled = (*torch_names.WITHOUT_PROFILE, *torch_names.PLUGIN_DEVICE_TYPES)
        known = (*torch_names.HOST_DEVICE_TYPES, *self.accelerators, *unprofiled)
        return tuple(dict.fromkeys(known))

    @cached_property
    def move_methods(self) -> frozenset[str]:
        """The methods that move a tensor to an accelerator of their own name, as `.npu()` does."""
        return frozenset(self.accelerators)

    def target_named(self, text: str) -> Accelerator | None:
        """Returns the target named by `npu`, `npu:1`, or `npu:` before an index is added."""
        device_type, _, index = text.partition(":")
        if device_type == CUDA or (index and not index.isdecimal()):
            return None
        return self.accelerators.get(device_type)

    @cached_property
    def target_word(self) -> re.Pattern[str]:
        """A pattern that finds a mention of any target."""
        return re.compile("|".join(each.mention.pattern for each in self.targets) or any_of(()))

    def names_a_device(self, text: str) -> bool:
        """Returns whether the text has the name of any accelerator, or of one of its gates."""
        return bool(self.cuda_word.search(text) or self.target_word.search(text))

    def respellings(self, name: str) -> Iterator[str]:
        """Yields what a name such as `test_cuda` may become when its test is adapted."""
        synonyms = torch_names.CUDA_SYNONYMS
        lower = any_of(synonyms)
        capital = any_of([*map(str.upper, synonyms), *map(str.title, synonyms)])
        pieces = re.split(capital, name)
        plugin = torch_names.PLUGIN_DEVICE_TYPES[0]
        for word in (*self.target_types, plugin, *torch_names.NEUTRAL_WORDS):
            respelt = [word.join(re.split(lower, piece)) for piece in pieces]
            yield word.upper().join(respelt)
            yield word.title().join(respelt)

    def without(self, targets: frozenset[Accelerator]) -> "Vocabulary":
        """Returns the same vocabulary without these targets."""
        return _without(self, targets)

    # Gates

    @cached_property
    def cuda_flags(self) -> dict[str, int]:
        """Names such as `TEST_CUDA` that say only that there is a GPU, and how many."""
        return self.cuda.gate_flags

    @cached_property
    def cuda_decorators(self) -> dict[str, int]:
        """Decorators such as `requires_cuda` that ask only for GPUs, and for how many."""
        return self.cuda.gate_decorators

    def decorator_needs_cuda(self, name: str) -> bool:
        """Returns whether the decorator skips without CUDA. It may ask for more, such as Triton."""
        if name in self.cuda_decorators or name == self.cuda.only_decorator:
            return True
        return torch_names.CUDA_FEATURE_DECORATOR.fullmatch(name) is not None

    def is_cuda_feature(self, name: str) -> bool:
        """Returns whether the name is true only with CUDA and asks for more, as `SM80OrLater` does."""
        return torch_names.CUDA_FEATURE_FLAG.fullmatch(name) is not None

    @cached_property
    def cuda_word(self) -> re.Pattern[str]:
        """A pattern that finds every plain CUDA gate and every name of a CUDA device."""
        words = [*torch_names.CUDA_SYNONYMS, *filter(None, [self.cuda.collectives])]
        gates = [*self.cuda_flags, *self.cuda_decorators]
        unusual = [gate for gate in gates if not any(word in gate.lower() for word in words)]
        return re.compile(any_of([*words, *unusual]), re.IGNORECASE)

    @cached_property
    def other_availability(self) -> frozenset[str]:
        """The flags, and the functions by full name, that say that another accelerator is there."""
        types = (*torch_names.WITHOUT_PROFILE, *torch_names.PLUGIN_DEVICE_TYPES)
        unprofiled = (Accelerator(each, f"torch.{each}") for each in types)
        names: set[str] = set()
        for each in (*self.targets, *unprofiled):
            names.update(flag for flag, count in each.gate_flags.items() if count == 1)
            names.update(each.availability_calls)
        return frozenset(names)

    @cached_property
    def device_flag(self) -> re.Pattern[str]:
        """A pattern that finds an accelerator's flag, or a name in capitals with a device in it."""
        accelerators = self.accelerators.values()
        words = (*torch_names.CUDA_SYNONYMS, *self.target_types, *torch_names.PLUGIN_DEVICE_TYPES)
        flags = any_of(flag for each in accelerators for flag in each.gate_flags)
        capitals = any_of(map(str.upper, words))
        return re.compile(rf"{flags}|(?<![A-Z]){capitals}|{capitals}(?![A-Z])")

    # Vendors' modules and libraries

    @cached_property
    def vendor_packages(self) -> tuple[str, ...]:
        """The top-level names of the plug-ins, such as `torch_npu`."""
        packages = (each.package.partition(".")[0] for each in self.targets if each.package)
        return tuple(dict.fromkeys(packages))

    @cached_property
    def collectives(self) -> tuple[str, ...]:
        """The accelerators' collective libraries. CUDA's is first."""
        libraries = (each.collectives for each in self.accelerators.values())
        return tuple(dict.fromkeys(filter(None, libraries)))

    @cached_property
    def _redirect_import(self) -> re.Pattern[bytes]:
        modules = [module for each in self.targets for module in each.redirects]
        names = any_of(module.rpartition(".")[2] for module in modules)
        statement = rf"import .*\b{names}\b|from {any_of(modules)} import "
        return re.compile(rf"(?m)^[^#\n]*(?:{statement})".encode())

    def redirects_cuda(self, source: bytes) -> bool:
        """Returns whether a file imports a module that takes over CUDA's names."""
        words = (
            module.rpartition(".")[2].encode() for each in self.targets for module in each.redirects
        )
        lines = (
            source.rfind(b"\n", 0, at.start()) + 1
            for word in words
            for at in re.finditer(re.escape(word), source)
        )
        return any(self._redirect_import.match(source, start) for start in lines)

    def gates_opened_by(self, source: bytes) -> set[str]:
        """Returns the CUDA gates that a vendor's module, named in the file, opens for a target."""
        opened = (pair for each in self.targets for pair in each.opened_gates)
        return {gate for module, gate in opened if module.encode() in source}


@lru_cache(maxsize=32)  # so that the result's patterns are compiled once
def _without(vocabulary: Vocabulary, targets: frozenset[Accelerator]) -> Vocabulary:
    return replace(vocabulary, targets=tuple(t for t in vocabulary.targets if t not in targets))


def _merged(first: Accelerator, later: Accelerator) -> Accelerator:
    """Joins two profiles of one device type, so that the gates and modules of both are known."""
    return replace(
        first,
        package=first.package or later.package,
        collectives=first.collectives or later.collectives,
        redirects=tuple(dict.fromkeys(first.redirects + later.redirects)),
        opened_gates=tuple(dict.fromkeys(first.opened_gates + later.opened_gates)),
        own_flags=tuple(dict(later.own_flags + first.own_flags).items()),
        own_decorators=tuple(dict(later.own_decorators + first.own_decorators).items()),
    )


def _vocabulary_of(profiles: Iterable[Profile], version: Version) -> Vocabulary:
    by_type: dict[str, Accelerator] = {}
    for accelerator in map(Accelerator.from_profile, profiles):
        if accelerator.device_type not in torch_names.HOST_DEVICE_TYPES:
            first = by_type.get(accelerator.device_type, accelerator)
            by_type[accelerator.device_type] = _merged(first, accelerator)
    return Vocabulary(by_type.pop(CUDA), tuple(by_type.values()), version)


@cache
def _built_in_profiles() -> tuple[Profile, ...]:
    # The default backend is first, so that it is the example in messages.
    profiles = map(load_profile, dict.fromkeys(["npu", *profile_files(None)]))
    # Upstream names a lazy device to spare it what accelerators do, so it counts only if chosen.
    return tuple(each for each in profiles if each.device_type not in torch_names.LAZY_DEVICE_TYPES)


@cache
def built_in_vocabulary(version: Version = OLDEST) -> Vocabulary:
    """Returns the vocabulary of the built-in backends alone."""
    return _vocabulary_of(_built_in_profiles(), version)


def load_vocabulary(
    backend: str | None = None, folder: Path | None = None, version: Version | None = None
) -> Vocabulary:
    """Returns the vocabulary of the built-in backends, the profiles in `folder`, and `backend`.

    `backend` is a name or the path of a profile, and becomes the first target. `version` is the
    release of torch. If that is unknown, the oldest supported release is assumed.
    """
    built_in = profile_files(None)
    own = [name for name, path in profile_files(folder).items() if path != built_in.get(name)]
    names = [backend, *own] if backend else own
    profiles = [load_profile(name, folder) for name in names]
    return _vocabulary_of([*profiles, *_built_in_profiles()], version or OLDEST)


def vocabulary_or_built_in(
    backend: str | None, folder: Path | None, version: Version = OLDEST
) -> tuple[Vocabulary, list[str]]:
    """Returns the vocabulary, or else the built-in one with a warning about the broken profile."""
    try:
        return load_vocabulary(backend, folder, version), []
    except TorchgraftError as error:
        return built_in_vocabulary(version), [f"{error} Only the built-in backends are known."]
