"""Keeps what a trial shows in every run and on every device.

Torch's meta and lazy devices stand for a device that is not the CPU. They are part of any build, so
the device under test is never asked.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..inspection.subject import InspectedApi
from .describing import IS, Facts
from .observing import Observation, Observer, Run, Trial, stable_start
from .scenario import Scenario, Value

_FACTS = ("result", "after", "inside", "printed")
_CPU_ONLY = re.compile(r"only (implemented|supported|works) (on|for) CPU|tensor to numpy")
_NEEDS_DATA = re.compile(r"Could not run|NotImplemented|[sS]torage|data pointer")
# They are about the hardware, whatever their arguments are.
_OF_THE_MACHINE = re.compile(r"accelerator|cuda|xpu|device_count|available_device|current_device")


def _each_table(
    one: Observation, other: Observation, keep: Callable[[Facts, Facts], Facts]
) -> Observation:
    tables = {name: keep(getattr(one, name), getattr(other, name)) for name in _FACTS}
    return replace(one, **tables)  # type: ignore[arg-type]


def _agreeing(one: Facts, other: Facts) -> Facts:
    return {text: value for text, value in one.items() if other.get(text) == value}


def _not_contradicted(one: Facts, other: Facts) -> Facts:
    # A count that goes on from test to test is contradicted. What is done once only is missing.
    return {text: value for text, value in one.items() if other.get(text, value) == value}


def _on_both(one: Facts, other: Facts, device: str) -> Facts:
    kept = {}
    for text, value in one.items():
        if value == "'cpu'" and other.get(text) == repr(device):
            kept[text] = "device_type"
        elif other.get(text) == value or "tolist" in text:
            kept[text] = value
        elif text not in other and not re.search(f"^{IS}|data_ptr", text) and "cpu" not in value:
            kept[text] = value  # it needs data, which that device does not have
    return kept


def _on_the_cpu_alone(facts: Facts, subject: InspectedApi) -> Facts:
    """Drops what only another device could confirm, such as that a result is no copy."""
    is_sure = {"cpu": "cpu" in subject.last, "is": subject.last.endswith("_")}
    return {
        text: value
        for text, value in facts.items()
        if (is_sure["cpu"] or "cpu" not in value)
        and (is_sure["is"] or text not in (f"{IS}result", "result.data_ptr()"))
    }


def _with_cpu_tensors(scenario: Scenario) -> Scenario:
    def placed(value: Value) -> Value:
        text, *setup = (s.replace("device_type", "'cpu'") for s in (value.text, *value.setup))
        return Value(text, tuple(setup), value.label)

    arguments = {key: placed(value) for key, value in scenario.arguments.items()}
    receiver = scenario.receiver and placed(scenario.receiver)
    return replace(scenario, receiver=receiver, arguments=arguments)


def _refusal(trial: Trial, meta: Observation | None) -> list[Trial]:
    if meta and not meta.error:
        takes_tensor = re.search(r"tensor\(|\.to\(|ones\(", trial.scenario.source)
        seen = _each_table(
            meta, meta, lambda facts, _: {k: v for k, v in facts.items() if "meta" not in v}
        )
        return [] if takes_tensor else [replace(trial, seen=seen, needs_accelerator=True)]
    is_alike = not meta or meta.error == trial.seen.error
    return [trial] if is_alike and "cpu" not in trial.seen.message.lower() else []


def _on_any_device(
    trial: Trial, subject: InspectedApi, others: dict[str, Observation | None]
) -> list[Trial]:
    if (lazy := others["lazy"]) and _CPU_ONLY.search(lazy.message):
        on_cpu = replace(trial, scenario=_with_cpu_tensors(trial.scenario))
        scenario = replace(trial.scenario, topic="device_tensors")
        return [on_cpu, Trial(scenario, replace(lazy, is_deliberate=True), trial.probes, True)]
    versions = [
        _each_table(trial.seen, other, partial(_on_both, device=device))
        for device, other in others.items()
        if other and not other.error
    ]
    if versions:
        # The lazy device loses views and their flags, but it has an index, which meta has not.
        second = versions[-1] if "device" in subject.last else versions[0]
        return [replace(trial, seen=_each_table(versions[0], second, _agreeing))]
    if any(each and "invalid combination" in each.message for each in others.values()):
        return []
    if not any(others.values()) and "CALL" in "".join(trial.scenario.before):
        return []  # the API itself refuses those devices, in the set-up
    errors = {(each.error, stable_start(each.message)) for each in others.values() if each}
    if len(errors) == 1 and all(others.values()) and not _NEEDS_DATA.search(str(errors)):
        return []  # it is refused on any device but the CPU
    seen = _each_table(trial.seen, trial.seen, lambda facts, _: _on_the_cpu_alone(facts, subject))
    return [replace(trial, seen=seen)]


def portable(trial: Trial, observer: Observer) -> tuple[list[Trial], bool]:
    """Returns the trial with what holds on every device: twice if the API refuses all but the CPU.

    Also returns whether it needs a process of its own, as a second run goes otherwise.
    """
    scenario, subject = trial.scenario, observer.subject
    again, later = observer.observe(
        [Run(scenario, seed=1, keeps_child=True), Run(scenario, seed=2)]
    )
    is_of_the_machine = _OF_THE_MACHINE.search(subject.name) and not scenario.arguments
    if not again or again.error != trial.seen.error or is_of_the_machine:
        return [], False
    seen = _each_table(again, trial.seen, _agreeing)
    if stable_start(trial.seen.message) != stable_start(seen.message):
        seen.message = ""
    seen = _each_table(seen, later or seen, _not_contradicted)
    alone = not later or (later.error, later.warning, later.reached) != (
        again.error,
        again.warning,
        again.reached,
    )
    trial = replace(trial, seen=seen)
    if "device_type" not in scenario.source + str(seen.outcome):
        return [trial], alone
    devices = ("meta", "lazy")[: 1 if seen.error else 2]
    others = observer.observe([Run(scenario, device=each) for each in devices], alone)
    if seen.error:
        return _refusal(trial, others[0]), alone
    return _on_any_device(trial, subject, dict(zip(devices, others, strict=True))), alone
