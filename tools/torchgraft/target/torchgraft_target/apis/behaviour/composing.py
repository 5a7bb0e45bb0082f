"""Writes the tests of one trial. Each is about one behaviour."""

import re
from collections.abc import Iterator
from dataclasses import replace
from textwrap import indent

from ...questions import WrittenTest
from .assertions import assertions, expression_of, facts_to_assert
from .describing import INSTANCE, IS, Facts
from .exploring import Trial
from .names import snake
from .observing import Observation, stable_start
from .scenario import HOOK_LOG, PLAIN_FRAME

_MOST_FACTS = 5
_ERROR = "self.assertRaisesRegex(ValueError, 'stop')"


def block(head: str, *lines: str) -> str:
    return "\n".join([head, *(indent(line, "    ") for line in lines)])


def expecting(form: str, kind: str, message: str, statements: str) -> str:
    """Writes a block that expects an error or a warning. `form` is "Raises" or "Warns"."""
    if not message:
        return block(f"with self.assert{form}({kind}):", statements)
    pattern = re.sub(r"([][(){}*+?.^$|\\])", r"\\\1", message)
    return block(f"with self.assert{form}Regex({kind}, {pattern!r}):", statements)


def _restoring(trial: Trial) -> list[str]:
    changed = [expression_of(key) for key in trial.seen.after]
    due = (p.restore for p in trial.probes if any(p.text in text for text in changed))
    return [statement for statement in due if statement][:3]


def _setup(trial: Trial) -> list[str]:
    lines = trial.scenario.written()[0]
    own = len(lines) - len(trial.scenario.before)
    return [*lines[:own], *_restoring(trial), *lines[own:]]


def _joined(*words: str) -> str:
    return "_".join(filter(None, words))


def _last_word(key: str) -> str:
    text = re.sub(r"\.tolist\(\)|\[[^\[\]]*\]$|\bfor .* in|\(\)", "", expression_of(key))
    return snake(["value", *re.findall(r"[A-Za-z_]\w*", text)][-1])


def _name(trial: Trial, result: Facts, after: Facts) -> str:
    topic, answer = trial.scenario.topic, result.get("result", "")
    where = (
        topic if topic.startswith(("after", "set_to", "second")) or not topic else f"with_{topic}"
    )
    if trial.scenario.frame != PLAIN_FRAME:
        where = f"under_{topic}"
    if HOOK_LOG in after:
        return topic
    if trial.seen.logged and answer == "None":
        return _joined("logs", trial.seen.logged[1].lower(), where)
    if answer in ("True", "False"):
        return _joined(answer.lower(), where.replace("with_", "for_"))
    if after and (answer == "None" or f"{IS}result" in result):
        return _joined("sets", _last_word(next(iter(after))), where)
    if f"{IS}result" in result:
        return _joined("returns_the", _last_word(result[f"{IS}result"]), where)
    kind = _last_word(result[f"{INSTANCE}result"]) if f"{INSTANCE}result" in result else ""
    return _joined(
        "returns" if kind or answer == "None" else "result",
        kind or "none" * (answer == "None"),
        where,
    )


def _error_test(trial: Trial) -> WrittenTest:
    scenario, seen = trial.scenario, trial.seen
    statements = scenario.frame.replace("CALL", scenario.written()[1])
    body = [expecting("Raises", seen.error, stable_start(seen.message), statements)]
    name = _joined("raises", (scenario.topic and f"for_{scenario.topic}") or _last_word(seen.error))
    return WrittenTest(name, _setup(trial), body, "errors")


def _context_tests(trial: Trial, is_first: bool) -> Iterator[WrittenTest]:
    seen, call, setup = trial.seen, trial.scenario.written()[1], _setup(trial)
    state = facts_to_assert(
        {k: v for k, v in seen.inside.items() if "entered" not in k}, {}, 2, True
    )
    entered = facts_to_assert(
        {k: v for k, v in seen.inside.items() if "entered" in k and v != "None"}, {}, 2
    )
    outside = assertions(
        {k: seen.before[k] for k in state if k in seen.before and k not in seen.after}
    )
    if not (state or entered):
        return
    head = f"with {call}{' as entered' if entered else ''}:"
    body = [block(head, *assertions(state | entered)), *outside]
    topic = "" if is_first else f"with_{trial.scenario.topic}"
    yield WrittenTest(
        _joined("inside_and_after", topic), setup, body, "the state inside and after it"
    )
    if is_first and state:
        failing = block(f"with {_ERROR}, {call}:", *assertions(state), "raise ValueError('stop')")
        yield WrittenTest("after_an_exception", setup, [failing, *outside], "exceptions")
        nested = block(
            f"with {call}:", block(f"with {call}:", *assertions(state)), *assertions(state)
        )
        yield WrittenTest("nested", setup, [nested, *outside], "nesting")


def _statements(trial: Trial) -> list[str]:
    seen, call = trial.seen, trial.scenario.written()[1]
    call = f"list({call})" if seen.shape == "iterator" else call
    statements = trial.scenario.frame.replace("CALL", call)
    if seen.warning:
        statements = expecting("Warns", seen.warning[0], seen.warning[1], statements)
    if seen.logged:
        head = "with self.assertLogs({!r}, {!r}) as logs:".format(*seen.logged)
        statements = f"{block(head, statements)}\nself.assertIn({seen.logged[2]!r}, logs.output[0])"
    if seen.printed:
        statements = block("with contextlib.redirect_stdout(io.StringIO()) as output:", statements)
    return [statements]


def _value_test(trial: Trial, usual: Observation | None) -> WrittenTest:
    seen, most = trial.seen, _MOST_FACTS - 2 * bool(usual)
    result = facts_to_assert(seen.result, usual.result if usual else {}, most)
    after = facts_to_assert(seen.after, usual.after if usual else {}, 3, changed=True)
    if HOOK_LOG in seen.after:
        result, after = {}, {HOOK_LOG: seen.after[HOOK_LOG]}
    name = _name(trial, result, after)
    if after or seen.printed:
        result = {key: value for key, value in result.items() if (key, value) != ("result", "None")}
    body = [*_statements(trial), *assertions(result | after | seen.printed)]
    covers = "hooks" if HOOK_LOG in after else "changed state" if after else "results"
    return WrittenTest(name, _setup(trial), body, "warnings" if seen.warning else covers)


def tests_of(trial: Trial, usual: Observation | None) -> list[WrittenTest]:
    """Writes a trial's tests. `usual` is what the first test of the suite saw."""
    if trial.seen.error:
        tests = [_error_test(trial)]
    elif trial.seen.shape == "context":
        tests = list(_context_tests(trial, usual is None))
    else:
        tests = [_value_test(trial, usual)]
    origin, needs_accelerator = trial.scenario.origin, trial.needs_accelerator
    return [replace(test, origin=origin, needs_accelerator=needs_accelerator) for test in tests]


def further_test(trial: Trial) -> list[WrittenTest]:
    """Writes a test of what the first leaves unsaid, for an API with one behaviour."""
    said = facts_to_assert(trial.seen.result, {}, _MOST_FACTS)
    rest = {key: value for key, value in trial.seen.result.items() if key not in said}
    facts = facts_to_assert(rest, {}, _MOST_FACTS)
    if not facts or trial.seen.shape == "context":
        return []
    name = "_and_".join(list(dict.fromkeys(map(_last_word, facts)))[:2])
    body = [*_statements(trial), *assertions(facts)]
    return [WrittenTest(f"result_{name}", _setup(trial), body, "results", trial.scenario.origin)]
