"""Writes the tests of one trial. Each is about one behaviour."""

import re
from collections.abc import Iterator
from dataclasses import replace
from textwrap import indent

from ...questions import WrittenTest
from .assertions import assertions, expression_of, facts_to_assert
from .describing import INSTANCE, IS, Facts
from .names import snake
from .observing import Observation, Trial, stable_start
from .recipes import INPUT
from .scenario import HOOK_LOG

_MOST_FACTS = 4
_PLACED = ("after", "set_to", "second", "then")
_ERROR = "self.assertRaisesRegex(ValueError, 'stop')"


def block(head: str, *lines: str) -> str:
    return "\n".join([head, *(indent(line, "    ") for line in lines)])


def expecting(form: str, kind: str, message: str, statements: str) -> str:
    """Writes a block that expects an error or a warning. `form` is "Raises" or "Warns"."""
    if not message:
        return block(f"with self.assert{form}({kind}):", statements)
    pattern = re.sub(r"([][(){}*+?.^$|\\])", r"\\\1", message)
    return block(f"with self.assert{form}Regex({kind}, {pattern!r}):", statements)


def _setup(trial: Trial) -> list[str]:
    restoring = [
        p.restore
        for p in trial.probes
        if p.restore and (p.is_counterpart or p.text in trial.seen.leaked)
    ]
    return [*dict.fromkeys(restoring[:3]), *trial.scenario.written()[0]]


def _facts(trial: Trial, table: str, usual: Observation | None, most: int) -> Facts:
    """Returns the facts of a table that say the most, and those that kill mutants."""
    every: Facts = vars(trial.seen)[table]
    is_state = table != "result"
    shown = {k: v for k, v in every.items() if not is_state or k in trial.seen.changed}
    needed = [key for of, key in trial.needed if of == table]
    if trial.needed or trial.seen.public:
        shown = {key: value for key, value in shown.items() if "._" not in key}
    if is_state and trial.scenario.is_sequel and trial.needed:
        shown = {}  # what the later call itself changes is beside the point
    left = max(most - len(needed), 2)
    chosen = facts_to_assert(shown, vars(usual)[table] if usual else {}, left, is_state)
    called = [f"result({INPUT})", f"result({INPUT}).tolist()", "result()"]
    return {key: value for key, value in every.items() if key in (*chosen, *needed, *called)}


def _joined(*words: str) -> str:
    return "_".join(filter(None, words))


def _last_word(key: str) -> str:
    text = re.sub(r"\.tolist\(\)|\[[^\[\]]*\]$|\bfor .* in|\(\)", "", expression_of(key))
    return snake(["value", *re.findall(r"[A-Za-z_]\w*", text)][-1])


def _where(topic: str) -> str:
    return topic if topic.startswith(_PLACED) or not topic else f"with_{topic}"


def _name(trial: Trial, result: Facts, after: Facts) -> str:
    topic, answer = trial.scenario.topic, result.get("result", "")
    where = _where(topic)
    if re.match("with (?!unittest)|seen", trial.scenario.frame):
        where = f"under_{topic}"
    if HOOK_LOG in after or trial.scenario.is_sequel:
        return topic
    if trial.seen.logged and answer == "None":
        return _joined("logs", trial.seen.logged[1].lower(), where)
    if answer in ("True", "False"):
        return _joined(answer.lower(), where.replace("with_", "for_"))
    if after.keys() & trial.seen.changed and (answer == "None" or f"{IS}result" in result):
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
    statements = _statements(trial)[0]
    if seen.shape == "context":
        statements = block(f"with {scenario.written()[1]}:", "pass")
    body = [expecting("Raises", seen.error, stable_start(seen.message), statements)]
    name = _joined(
        "raises", _where(scenario.topic).replace("with_", "for_") or _last_word(seen.error)
    )
    return WrittenTest(name, _setup(trial), body, "errors")


def _context_tests(trial: Trial, usual: Observation | None) -> Iterator[WrittenTest]:
    seen, manager, setup = trial.seen, trial.scenario.written()[1], _setup(trial)
    inside = _facts(trial, "inside", None, 2)
    after = {
        k: v for k, v in seen.after.items() if ("after", k) in trial.needed or inside.get(k, v) != v
    }
    is_about_it = not inside or any(table == "result" for table, _ in trial.needed)
    own = _facts(trial, "result", usual, 2) if is_about_it else {}
    inside = inside or ({} if own else {k: v for k, v in seen.inside.items() if k == "entered"})
    start = []
    if own or seen.warning or re.search(r"\bresult\b", str([inside, after])):
        start, manager = [*_statements(trial), *assertions(own)], "result"
    head = f"with {manager}{' as entered' * ('entered' in str(inside))}:"
    body = [*start, block(head, *assertions(inside) or ["pass"]), *assertions(after)]
    topic = _where(trial.scenario.topic) if usual else ""
    yield WrittenTest(
        _joined("inside_and_after", topic), setup, body, "the state inside and after it"
    )
    if after and not usual:
        failing = block(f"with {_ERROR}, {manager}:", "raise ValueError('stop')")
        body = [*start[:1], failing, *assertions(after)]
        yield WrittenTest("after_an_exception", setup, body, "exceptions")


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
    result, after = _facts(trial, "result", usual, most), _facts(trial, "after", usual, most - 1)
    if HOOK_LOG in seen.after:
        result = {key: value for key, value in result.items() if ("result", key) in trial.needed}
        after = {
            k: v for k, v in seen.after.items() if k == HOOK_LOG or ("after", k) in trial.needed
        }
    name = _name(trial, result, after)
    if (after or seen.printed) and ("result", "result") not in trial.needed:
        result = {key: value for key, value in result.items() if (key, value) != ("result", "None")}
    printed = {
        key: value
        for number, (key, value) in enumerate(seen.printed.items())
        if not number or ("printed", key) in trial.needed
    }
    body = [*_statements(trial), *assertions(result | after | printed)]
    covers = "hooks" if HOOK_LOG in after else "changed state" if after else "results"
    return WrittenTest(name, _setup(trial), body, "warnings" if seen.warning else covers)


def tests_of(trial: Trial, usual: Observation | None) -> list[WrittenTest]:
    """Writes a trial's tests. `usual` is what the first test of the suite saw."""
    if trial.seen.error:
        tests = [_error_test(trial)]
    elif trial.seen.shape == "context":
        tests = list(_context_tests(trial, usual))
    else:
        tests = [_value_test(trial, usual)]
    idle = ["self.assertIsNone(result)"] if trial.scenario.is_sequel else []
    tests = [each for each in tests if any("assert" in e and e not in idle for e in each.body)]
    origin, needs_accelerator = trial.scenario.origin, trial.needs_accelerator
    return [replace(test, origin=origin, needs_accelerator=needs_accelerator) for test in tests]
