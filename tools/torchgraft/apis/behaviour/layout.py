"""Writes the tests that were learnt by trying an API out, as the source of one file."""

import ast
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torchgraft.apis.behaviour.tidying import (
    Body,
    NameShortener,
    extract_functions,
    extract_set_up,
    without_unused_variables,
)
from torchgraft.apis.pruning import formatted
from torchgraft.apis.render import render
from torchgraft.apis.specs import BEHAVIOUR, Spec
from torchgraft.apis.spellings import owning_class
from torchgraft.target.torchgraft_target.questions import WrittenTest

_LONGEST_NAME = 70


@dataclass(frozen=True)
class Learnt:
    spec: Spec
    tests: list[WrittenTest]
    modules: dict[str, str]  # of each dotted name in them


def named_tests(found: Sequence[WrittenTest]) -> list[WrittenTest]:
    counts: Counter[str] = Counter()
    tests = []
    for each in found:
        counts[name := f"test_{each.name}"[:_LONGEST_NAME].rstrip("_")] += 1
        name = f"{name}_{counts[name]}" if counts[name] > 1 else name
        tests.append(replace(each, name=name))
    return tests


def _text(body: Body) -> str:
    return ast.unparse(ast.fix_missing_locations(ast.Module(body, [])))


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _class(learnt: Learnt, bodies: list[Body]) -> dict[str, Any]:
    set_up_lengths = [
        len(b) - len(ast.parse("\n".join(t.body)).body)
        for t, b in zip(learnt.tests, bodies, strict=True)
    ]
    set_up = extract_set_up(bodies, set_up_lengths)

    tests = [
        vars(test) | {"body": _text(without_unused_variables(body))}
        for test, body in zip(learnt.tests, bodies, strict=True)
    ]

    api = learnt.spec.api
    words = f"{owning_class(api)}_{api.rpartition('.')[2]}".split("_")
    return {
        "api": api,
        "name": "Test" + "".join(word[:1].upper() + word[1:] for word in words),
        "covers": _listed(list(dict.fromkeys(test.covers for test in learnt.tests))),
        "set_up": _text(set_up),
        "tests": tests,
    }


def suite_source(apis: Sequence[Learnt]) -> str:
    bodies = [
        [ast.parse("\n".join([*test.setup, *test.body])).body for test in each.tests]
        for each in apis
    ]
    every = [body for of_api in bodies for body in of_api]
    shortener = NameShortener({k: v for each in apis for k, v in each.modules.items()}, every)
    for body in every:
        body[:] = map(shortener.visit, body)
    functions = extract_functions(every)
    classes = [_class(each, own) for each, own in zip(apis, bodies, strict=True)]
    names = Counter(each["name"] for each in classes)
    for each, learnt in zip(classes, apis, strict=True):
        each["name"] = learnt.spec.class_name if names[each["name"]] > 1 else each["name"]
    tests = [test for each in apis for test in each.tests]
    context = {
        "imports": sorted(shortener.imports - {"import torch"}),
        "uses_device": any(test.uses_device or test.needs_accelerator for test in tests),
        "functions": functions,
        "classes": classes,
    }
    return formatted(render(replace(apis[0].spec, family=BEHAVIOUR, values={}), context))
