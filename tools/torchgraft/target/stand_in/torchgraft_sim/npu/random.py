"""Seeds and states of the devices' own generators."""

from collections.abc import Iterable

import torch

from .. import settings
from .devices import DeviceLike, device_count, existing_index

__all__ = [
    "default_generators",
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]

# Filled once the device is registered.
default_generators: list[torch.Generator] = []
# One for each card, as a process may yet come to see more of them.
_generators: list[torch.Generator] = []


def load_generators() -> None:
    _generators.extend(
        map(torch.ops.torchgraft_sim.default_generator, range(settings.device_count()))
    )
    default_generators.extend(_generators[: device_count()])


def _generator(device: DeviceLike = None) -> torch.Generator:
    return _generators[existing_index(device)]


def manual_seed(seed: int) -> None:
    """Seeds the current device. As on a real one, that does not start it."""
    _generators[torch._C._accelerator_hooks_get_current_device()].manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    for generator in _generators:
        generator.manual_seed(int(seed))


def seed() -> None:
    _generator().seed()


def seed_all() -> None:
    manual_seed_all(_generator().seed())


def initial_seed() -> int:
    return int(_generator().initial_seed())


def get_rng_state(device: DeviceLike = None) -> torch.Tensor:
    return _generator(device).get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    return [generator.get_state() for generator in _generators[: device_count()]]


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = None) -> None:
    _generator(device).set_state(new_state)


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
