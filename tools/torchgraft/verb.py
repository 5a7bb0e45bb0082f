"""Makes a method of `Project` from a verb's function and the class of its options."""

from collections.abc import Callable
from dataclasses import MISSING
from inspect import Parameter, Signature, get_annotations
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from torchgraft.options import Argument, options_of, parse_options

Result = TypeVar("Result", covariant=True)


class Verb(Generic[Result]):
    """A verb, whose code is imported only when it is used, so that the command starts quickly.

    `work` names a function `(options, context)`. The command lists the verb under `group`.
    """

    def __init__(self, work: str, group: str | None, summary: str) -> None:
        self.work, self.group, self.summary = work, group, summary

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, project: object, owner: type | None = None) -> Callable[..., Result]:
        method: Callable[..., Result] = self._method().__get__(project, owner)
        return method

    def _method(self) -> Any:
        from torchgraft.workspace.context import Context  # slow to import, and --help needs none

        work = resolve_name(f"torchgraft.{self.work}")
        kind = get_annotations(work)["options"]
        parameters = [
            Parameter(
                each.name,
                Parameter.POSITIONAL_OR_KEYWORD
                if isinstance(each.flag, Argument)
                else Parameter.KEYWORD_ONLY,
                default=Parameter.empty if each.default is MISSING else each.default,
            )
            for each in options_of(kind)
        ]
        parameters.insert(0, Parameter("self", Parameter.POSITIONAL_OR_KEYWORD))
        signature = Signature(sorted(parameters, key=lambda each: each.kind))

        def method(project: Any, /, *arguments: Any, **keywords: Any) -> Any:
            given = signature.bind(project, *arguments, **keywords).arguments
            return work(parse_options(kind, given), Context(project.folder, project.listener))

        method.__name__ = method.__qualname__ = self.name
        method.__doc__ = self.summary
        vars(method)["__signature__"] = signature
        return method
