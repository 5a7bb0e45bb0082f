"""States to put a call in: of the process, of its receiver, or with a hook that fires."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..inspection.subject import InspectedApi
from . import recipes
from .making import candidates, required_options
from .probes import counterpart, subject_words
from .scenario import HOOK_LOG, PLAIN_FRAME, Scenario, Value, merged
from .searching import first_that_works
from .signatures import Parameter, signatures_of

_HOOK = Value("hook", (f"{HOOK_LOG} = []", f"def hook(*args):\n    {HOOK_LOG}.append(len(args))"))
_CHANGING = re.compile(
    r"^_?(set|add|append|update|regis|load|init|push|put|insert|step|start|enab)"
)
_MOST_STEPS = 8


def _within(manager: str) -> str:
    return f"with {manager}:\n    result = CALL"


def _frame(state: dict[str, str]) -> str:
    if "within" in state:
        return _within(state["within"])
    if "during" in state:
        function = "def function(x):\n    seen.append(CALL)\n    return x.sum()"
        return f"seen = []\n{function}\n{state['during']}\nresult = seen[0]"
    return PLAIN_FRAME


def _managers(subject: InspectedApi) -> Iterator[tuple[str, Scenario]]:
    """Yields the context managers of the API's module whose names are like its own."""
    prefix = subject.name.rpartition(".")[0]
    for name, value in sorted(getattr(subject.owner, "__dict__", {}).items()):
        is_related = subject_words(name) & subject_words(subject.last) and name != subject.last
        inner = getattr(value, "__wrapped__", None) if is_related else None
        is_class = isinstance(value, type) and hasattr(value, "__enter__")
        if is_related and (is_class or inspect.isgeneratorfunction(inner)):
            start = Scenario(f"{prefix}.{name}", frame="with CALL:\n    pass")
            if found := first_that_works(
                start, required_options(signatures_of(value, name)[0]), 30
            ):
                yield name.strip("_").lower(), found


def in_other_states(subject: InspectedApi, base: Scenario) -> Iterator[Scenario]:
    for topic, state in recipes.DATA["states"].items():
        if re.search(state["apis"], subject.name):
            setup, frame = recipes.SETUPS[state.get("setup", "")], _frame(state)
            arguments = {
                k: replace(v, setup=merged(setup, v.setup)) for k, v in base.arguments.items()
            }
            before = () if arguments else setup
            yield replace(base, arguments=arguments, before=before, frame=frame, topic=topic)
    for topic, manager in () if base.arguments or base.receiver else _managers(subject):
        lines, call = manager.written()
        yield replace(base, before=tuple(lines), frame=_within(call), topic=topic)


def _after_an_assignment(setter: Any, base: Scenario) -> Iterator[Scenario]:
    for value in candidates(signatures_of(setter, "", takes_receiver=True)[0][0])[:4]:
        target = base.written()[1]
        own = [line for line in value.setup if line not in base.written()[0]]
        before = (*base.before, *own, f"{target} = {value.text}")
        yield replace(base, before=before, topic=f"set_to_{value.words}")


def after_its_setter(subject: InspectedApi, base: Scenario) -> list[Scenario]:
    if base.receiver and inspect.isfunction(getattr(subject.value, "fset", None)):
        return list(_after_an_assignment(subject.value.fset, base))
    if base.arguments or not (setter := counterpart(subject, "setter")):
        return []
    callee = f"{base.callee.rpartition('.')[0]}.{setter}"
    first = signatures_of(getattr(subject.owner, setter), setter, subject.takes_receiver)[0][0]
    restore = () if base.receiver else (f"self.addCleanup({callee}, CALL)",)
    found = []
    for value in [*candidates(first)[:3], Value("True"), Value("False")]:
        lines, call = Scenario(callee, base.receiver, {first.name: value}).written()
        own = [line for line in lines if not base.receiver or line not in base.receiver.setup]
        found.append(replace(base, before=(*restore, *own, call), topic=f"set_to_{value.words}"))
    return found


def own_methods(kind: type) -> Iterator[tuple[str, Any]]:
    """Yields the public methods, the class's own first."""
    seen = set()
    for base in kind.__mro__[:-1]:
        for name, each in list(vars(base).items()):
            is_public = name[0] != "_" or name == "__setitem__"
            if is_public and name not in seen and inspect.isroutine(each):
                seen.add(name)
                yield name, each


def used_receivers(subject: InspectedApi, receiver: Value) -> Iterator[Value]:
    """Yields the receiver after one of its other methods has been called."""

    def unlikely(name: str) -> tuple[bool, bool]:
        is_related = subject_words(name) & subject_words(subject.last)
        return not (is_related or name == "__setitem__"), not _CHANGING.search(name)

    if "__call__" in dir(subject.owner):
        call = f"{receiver.text}({recipes.INPUT})"
        yield Value(
            receiver.text, (*receiver.setup, f"for _ in range(2):\n    {call}"), "after use"
        )
    others = [(name, each) for name, each in own_methods(subject.owner) if name != subject.last]
    for name, method in sorted(others, key=lambda each: unlikely(each[0]))[:_MOST_STEPS]:
        options = required_options(signatures_of(method, name, takes_receiver=True)[0])
        if step := first_that_works(Scenario(f"{{}}.{name}", receiver), options, 30):
            lines, call = step.written()
            yield Value(receiver.text, (*lines, call), f"after {name}")


def with_a_hook(subject: InspectedApi, base: Scenario, first: Parameter) -> Iterator[Scenario]:
    """Yields a scenario for each thing that might fire a hook, and one with the hook removed."""
    if "hook" not in subject.last or not re.search("hook|fn|^f$|callback|arg", first.name):
        return
    target = base.receiver.text if base.receiver else "model"
    for trigger in (each.replace("{}", target) for each in recipes.DATA["lists"]["triggers"]):
        before = merged(
            () if base.receiver else recipes.SETUPS["model"],
            recipes.SETUPS["x"] if "x" in re.findall(r"\w+", trigger) else (),
        )
        hooked = replace(base, arguments={**base.arguments, first.key: _HOOK}, before=before)
        frames = {
            "hook_is_called": "self.addCleanup(result.remove)",
            "removed_hook": "result.remove()",
        }
        for topic, statement in frames.items():
            yield replace(hooked, frame=f"result = CALL\n{statement}\n{trigger}", topic=topic)
