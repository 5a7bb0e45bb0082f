"""Slots on the nodes of a Ray cluster. Each node needs torchgraft and the target interpreter."""

import hashlib
import io
import itertools
import logging
import os
import socket
import sys
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.run.executors import Preloader, SlotMakers, allowed_cards, with_threads
from torchgraft.run.pool import Seat
from torchgraft.run.slot import Assignment, LocalSlot, SlotLost, SlotSpec
from torchgraft.target.torchgraft_target.messages import Batch, Device, Event
from torchgraft.workspace.atomic import replacing_folder
from torchgraft.workspace.cache import cache_folder
from torchgraft.workspace.files import tree_files
from torchgraft.workspace.locking import locked

_OWN_OUTPUT = (
    "results",
    "previous-results",
    "durations.json",
    "joined-durations.json",
    "report.html",
    "triage/",
    "matrix/",
    ".torchgraft/patched/",
)


def _pack(tree: Path) -> tuple[bytes, str]:
    archive, digest = io.BytesIO(), hashlib.sha256()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for name in tree_files(tree):
            if (tree / name).is_file() and not name.startswith(_OWN_OUTPUT):
                tar.add(tree / name, name)
                digest.update(os.fsencode(name) + b"\0" + (tree / name).read_bytes())
    return archive.getvalue(), digest.hexdigest()[:32]


@dataclass(frozen=True)
class _Place:
    node: str
    hostname: str
    given: list[str]  # the card that Ray gave the actor, if Ray knows the resource
    allowed: list[str]


class NodeSlot:
    """The actor. It returns refusals as values, as Ray would wrap them in its own errors."""

    def open(self, spec: SlotSpec, archive: bytes, digest: str) -> _Place:
        import ray

        tree = cache_folder("shipped") / digest
        with locked(tree):
            if not tree.is_dir():
                with (
                    replacing_folder(tree) as draft,
                    tarfile.open(fileobj=io.BytesIO(archive)) as tar,
                ):
                    tar.extractall(draft, filter="data")
        self._slot = LocalSlot(replace(spec, tree=tree))
        context = ray.get_runtime_context()
        given = context.get_accelerator_ids().get(spec.profile.ray_resource, [])
        if given:
            # Older Ray hides XPU cards by this variable. Together with the profile's, none is left.
            os.environ.pop("ONEAPI_DEVICE_SELECTOR", None)
        return _Place(
            context.get_node_id(), socket.gethostname(), given, allowed_cards(spec.profile)
        )

    def start(self, cards: tuple[str, ...]) -> Device | str:
        try:
            return self._slot.start(cards)
        except TorchgraftError as error:
            return f"On {socket.gethostname()}: {error}"

    def exchange(self, message: Assignment | Batch | None) -> list[Event]:
        return self._slot.exchange(message)


class _CardNumbers:
    """Hands out the cards of a resource that Ray does not know, and only counts."""

    def __init__(self) -> None:
        self._held: dict[object, tuple[str, int]] = {}
        self._lock = threading.Lock()

    def take(self, holder: object, node: str) -> int:
        with self._lock:
            number = next(n for n in itertools.count() if (node, n) not in self._held.values())
            self._held[holder] = (node, number)
        return number

    def give_back(self, holder: object) -> None:
        with self._lock:
            self._held.pop(holder, None)


class RaySlot:
    def __init__(
        self,
        ray: Any,
        actors: Any,
        spec: SlotSpec,
        archive: Any,
        digest: str,
        numbers: _CardNumbers,
    ) -> None:
        self._ray, self._actor = ray, actors.remote()
        self._arguments = (spec, archive, digest)
        self._profile, self._numbers = spec.profile, numbers

    def _get(self, reference: Any) -> Any:
        errors = self._ray.exceptions
        try:
            return self._ray.get(reference)
        except errors.RayTaskError as error:
            raise TorchgraftError(f"A Ray worker failed: {error.cause!r}") from error
        except errors.ActorDiedError as error:
            if error.actor_init_failed:
                raise TorchgraftError(f"Is torchgraft installed on every node? {error}") from error
            raise SlotLost from error
        except errors.RayError as error:
            raise SlotLost from error

    def _cards(self, place: _Place) -> tuple[str, ...]:
        if not self._profile.is_hardware:
            return ()
        if place.given:
            return tuple(place.given)
        number, allowed = self._numbers.take(self, place.node), place.allowed
        return (allowed[number % len(allowed)] if allowed else str(number),)

    def seat(self) -> Seat:
        # After the loss of a node, this waits until the cluster has room again.
        opened = self._actor.open.remote(*self._arguments)
        while not self._ray.wait([opened], timeout=1)[0]:
            pass
        place = self._get(opened)
        return Seat(place.node, place.hostname, self._cards(place))

    def start(self, cards: tuple[str, ...] = ()) -> Device:
        device: Device | str = self._get(self._actor.start.remote(cards))
        if isinstance(device, str):
            raise TorchgraftError(device)
        return device

    def exchange(self, message: Assignment | Batch | None) -> list[Event]:
        events: list[Event] = self._get(self._actor.exchange.remote(message))
        return events

    def close(self) -> None:
        self._numbers.give_back(self)
        if self._ray.is_initialized():
            self._ray.kill(self._actor)  # its host process then ends, with all that it started


def _connected() -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise TorchgraftError(
            "--executor ray needs Ray. Install torchgraft with its `ray` extra."
        ) from error
    if not ray.is_initialized():
        address = os.environ.get("RAY_ADDRESS", "auto")
        try:
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise TorchgraftError(
                f"No Ray cluster answers at {address!r}. Start one with `ray start --head`, "
                "or set RAY_ADDRESS."
            ) from error
    return ray


@contextmanager
def ray_slots(spec: SlotSpec, jobs: int | None, preloader: Preloader) -> Iterator[SlotMakers]:
    """Yields one slot for each unit of the profile's resource, or for each core if it names none."""
    ray = _connected()
    resource = spec.profile.ray_resource or "CPU"
    units = int(ray.cluster_resources().get(resource, 0))
    if not units:
        flag = "--num-gpus=N" if resource == "GPU" else f"--resources='{{\"{resource}\": N}}'"
        raise TorchgraftError(
            f"The Ray cluster has no {resource} resource, which the {spec.profile.name} backend "
            f"needs. Start its nodes with {flag}."
        )
    jobs = min(jobs or units, units)
    request = {"CPU": {}, "GPU": {"num_gpus": 1}}.get(resource, {"resources": {resource: 1}})
    options = {"num_cpus": int(resource == "CPU"), "scheduling_strategy": "SPREAD", **request}
    archive, digest = _pack(spec.tree)
    spec = with_threads(replace(spec, preload=preloader(jobs)), 1)
    actors = ray.remote(**options)(NodeSlot)
    with redirect_stdout(sys.stderr):  # Ray prints the loss of a node, and stdout is for results
        yield [partial(RaySlot, ray, actors, spec, ray.put(archive), digest, _CardNumbers())] * jobs
