"""What may come before, around and after a call: states, other calls, and what fires a hook."""

import ast
import inspect
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from ..grading.own_code import function_of, syntax_of
from ..inspection.subject import InspectedApi
from . import recipes
from .describing import Facts
from .making import as_value, candidates, required_options, takes_text, variable_for
from .probes import functions_of, subject_words
from .reading import outer_reads, state_used_by
from .scenario import HOOK_LOG, PLAIN_FRAME, Scenario, Value, is_simple, merged, named
from .searching import first_that_works
from .signatures import Parameter, signatures_of

_HOOK = Value("hook", (f"{HOOK_LOG} = []", f"def hook(*args):\n    {HOOK_LOG}.append(len(args))"))
_MOST_RELATED = 7


def _within(manager: str) -> str:
    return f"with {manager}:\n    result = CALL"


def _frame(state: dict[str, str]) -> str:
    if "within" in state:
        return _within(state["within"])
    if "during" in state:
        function = "def function(x):\n    seen.append(CALL)\n    return x.sum()"
        return f"seen = []\n{function}\n{state['during']}\nresult = seen[0]"
    return PLAIN_FRAME


def switches(subject: InspectedApi) -> Iterator[tuple[str, str, str]]:
    """Yields a site, a topic and a frame for each switch that the API reads from outside.

    The topic is empty for a fact of the machine, which a test has to fix to hold on another.
    """
    for text, value, is_called, site in outer_reads(subject.value, depth=0):
        name, patch = text.rpartition(".")[2].strip("_$").lower(), "unittest.mock.patch"
        if text.startswith("$"):
            yield site, name, _within(f"{patch}.dict(os.environ, {{{text[1:]!r}: '1'}})")
        elif isinstance(value, bool):
            yield site, f"{name}_{not value}".lower(), _within(f"{patch}({text!r}, {not value})")
        elif is_called and re.search("current_device|device_count", name):
            yield site, "", _within(f"{patch}({text!r}, return_value=1)")
        elif is_called and re.search(r"(^|_)(is|has|are|enabled)(_|$)", name):
            for answer in (True, False):
                frame = _within(f"{patch}({text!r}, return_value={answer})")
                yield site, f"{name}_{answer}".lower(), frame


def in_other_states(subject: InspectedApi, base: Scenario) -> Iterator[Scenario]:
    for topic, state in recipes.DATA["states"].items():
        if re.search(state["apis"], subject.name):
            setup, frame = recipes.SETUPS[state.get("setup", "")], _frame(state)
            arguments = {
                k: replace(v, setup=merged(setup, v.setup)) for k, v in base.arguments.items()
            }
            before = () if arguments else setup
            yield replace(base, arguments=arguments, before=before, frame=frame, topic=topic)


def _related(
    subject: InspectedApi, owner: Any, asked: Collection[str] = ()
) -> list[tuple[str, Any, bool]]:
    """Returns the public functions of `owner` that share the most state or words with the API.

    State that is `asked` for counts the most.
    """
    own, words = state_used_by(subject.value, owner), subject_words(subject.last)
    scored, is_small = [], len(dir(owner)) < 400
    managers = ((n, v, False) for n, v in vars(owner).items() if hasattr(v, "__enter__"))
    for name, value, is_method in (*functions_of(owner), *(e for e in managers if callable(e[1]))):
        is_public = name[0] != "_" or (not is_method and subject.last[0] == "_")
        if name != subject.last and (
            is_public or name in ("__setitem__", "__getitem__", "__call__")
        ):
            is_near = is_small or subject_words(name) & words
            shared = own & state_used_by(value, owner) if is_near else set()
            score: float = (
                min(len(shared), 2)
                + 3 * len(shared.intersection(asked))
                + 2 * len(subject_words(name) & words)
            )
            score += 3 * (subject_words(name) == words) + (is_method and name in vars(owner)) / 2
            scored.append((score, (name, value, is_method)))
    return [each for score, each in sorted(scored, key=lambda e: -e[0]) if score][:_MOST_RELATED]


def _options(start: Scenario, value: Any, base: Scenario) -> dict[str, list[Value]]:
    """Returns arguments for another call, first those of `base` that may be meant."""
    name = start.callee.rpartition(".")[2]
    options = required_options(signatures_of(value, name, bool(start.receiver))[0])
    texts = [each for each in base.arguments.values() if each.text.startswith("'")]
    return {
        key: [
            *filter(None, [base.arguments.get(key)]),
            *(texts if takes_text(values) else ()),
            *values,
        ]
        for key, values in options.items()
    }


def _call_of(start: Scenario, value: Any, base: Scenario) -> Scenario | None:
    options = _options(start, value, base)
    return first_that_works(start, options, 20) if options else start


def _start(subject: InspectedApi, name: str, receiver: Value | None) -> Scenario:
    callee = f"{'{}' if receiver else subject.name.rpartition('.')[0]}.{name}"
    return Scenario(callee.removesuffix(".__call__"), receiver)


def after_other_calls(
    subject: InspectedApi, base: Scenario, asked: Collection[str]
) -> Iterator[Scenario]:
    """Yields the call after, or inside, each that may change what it reads."""
    is_plain_class = isinstance(subject.value, type) and not hasattr(subject.value, "__enter__")
    for name, value, is_method in () if is_plain_class else _related(subject, subject.owner, asked):
        start = _start(subject, name, base.receiver if is_method else None)
        step = _call_of(start, value, base) if base.receiver or not is_method else None
        inner = getattr(value, "__wrapped__", None)
        if step and (hasattr(value, "__enter__") or inspect.isgeneratorfunction(inner)):
            lines, call = step.written()
            yield replace(base, before=(*base.before, *lines), frame=_within(call), topic=name)
        elif step:
            yield base.after(step, f"after_{name.strip('_')}")
            for key, values in _options(start, value, base).items():
                for other in [e for e in values if re.match("False|lambda", e.text)][:3]:
                    yield base.after(step.with_argument(key, other), f"after_{name.strip('_')}")
    if not base.receiver:
        return
    target = base.receiver.text
    if "__call__" in dir(subject.owner):
        yield base.after(Scenario(target, None, {"x": Value(recipes.INPUT)}), "after_use")
    if inspect.isfunction(setter := getattr(subject.value, "fset", None)):
        for value in candidates(signatures_of(setter, "", takes_receiver=True)[0][0])[:4]:
            before = (*base.before, *value.setup, f"{base.written()[1]} = {value.text}")
            yield replace(base, before=before, topic=f"set_to_{value.words}")


def with_other_receivers(subject: InspectedApi, base: Scenario) -> Iterator[Scenario]:
    """Yields the call on a receiver that is made with an option which the API's code names."""
    receiver, code = (
        base.receiver or Value(""),
        ast.unparse(syntax_of(function_of(subject.value)) or ast.Pass()),
    )
    for line in receiver.setup:
        made = re.fullmatch(rf"{re.escape(receiver.text)} = (torch[\w.]+)\((.*)\)", line)
        for each in signatures_of(resolve_name(made[1]), "")[0] if made else ():
            is_due = not each.is_required and each.key not in line
            is_due = is_due and bool(re.search(rf"[._']{each.name}\b", code))
            for value in (
                e
                for e in (candidates(each)[:3] if is_due else ())
                if is_simple(e.text) and not e.setup
            ):
                other = f"{line[:-1]}, {each.key}{value.text})".replace("(, ", "(")
                setup = tuple(other if e == line else e for e in receiver.setup)
                topic = f"{each.name}_{value.words}"
                yield replace(base, receiver=replace(receiver, setup=setup), topic=topic)


def with_flags_turned(subject: InspectedApi, base: Scenario, state: Facts) -> Iterator[Scenario]:
    """Yields the call after each flag of the receiver that its code reads is turned round."""
    for name in sorted(state_used_by(subject.value, subject.owner)) if base.receiver else ():
        flag = f"{base.receiver and base.receiver.text}.{name}"
        value = state.get(flag) or repr(inspect.getattr_static(subject.owner, name, None))
        if other := {"True": "False", "False": "True"}.get(value):
            topic = f"{name.strip('_')}_{other.lower()}"
            yield replace(base, before=(*base.before, f"{flag} = {other}"), topic=topic)


def for_a_manager(scenario: Scenario) -> Scenario:
    """Turns a `with` around the call into one that lasts for the test, so that its own can follow."""
    if not (outer := re.fullmatch(r"with (.*):\n    result = CALL", scenario.frame)):
        return scenario
    stack = ("stack = contextlib.ExitStack()", "self.addCleanup(stack.close)")
    before = (*scenario.before, *stack, f"stack.enter_context({outer[1]})")
    return replace(scenario, before=before, frame=PLAIN_FRAME)


def sequels(subject: InspectedApi, base: Scenario) -> Iterator[Scenario]:
    """Yields later calls that may show what the API did. For a class, these are its methods."""
    is_class = isinstance(subject.value, type)
    receiver = named(as_value(base), variable_for(subject.value)) if is_class else base.receiver
    for name, value, is_method in _related(subject, subject.value if is_class else subject.owner):
        if is_method == bool(receiver):
            start, topic = _start(subject, name, receiver), f"then_{name.strip('_')}"
            start = replace(start, topic=topic) if is_class else start.after(base, topic)
            if found := _call_of(replace(start, is_sequel=True), value, base):
                yield found


def with_a_hook(
    subject: InspectedApi, base: Scenario, first: Parameter
) -> Iterator[list[Scenario]]:
    """Yields, for each thing that might fire a hook: its call, its removal, and a second hook."""
    if "hook" not in subject.last or not re.search("hook|fn|^f$|callback|arg", first.name):
        return
    target = base.receiver.text if base.receiver else "model"
    for trigger in (each.replace("{}", target) for each in recipes.DATA["lists"]["triggers"]):
        before = merged(
            () if base.receiver else recipes.SETUPS["model"],
            recipes.SETUPS["x"] if "x" in re.findall(r"\w+", trigger) else (),
        )
        hooked = replace(base, arguments={**base.arguments, first.key: _HOOK}, before=before)
        frame = f"result = CALL\nself.addCleanup(result.remove)\n{trigger}"
        other = base.with_argument(first.key, Value(f"lambda *args: {HOOK_LOG}.append('other')"))
        second = (*before, f"self.addCleanup({other.written()[1]}.remove)")
        yield [
            replace(hooked, frame=frame, topic="hook_is_called"),
            replace(
                hooked, frame=f"result = CALL\nresult.remove()\n{trigger}", topic="removed_hook"
            ),
            replace(hooked, frame=frame, before=second, topic="two_hooks"),
        ]
