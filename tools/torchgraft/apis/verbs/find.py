"""`api find`: lists the upstream tests that exercise an API."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from torchgraft import flags
from torchgraft.apis.find import Hit, find_tests
from torchgraft.backends.vocabulary import vocabulary_or_built_in
from torchgraft.options import Argument, Flag
from torchgraft.upstream.interpreters import release_target
from torchgraft.upstream.target import find_python, inspect_target
from torchgraft.workspace.context import Context
from torchgraft.workspace.places import release_places, unpatched_places

if TYPE_CHECKING:
    from torchgraft.apis.confirming import Observed

BEST_HITS = 30


@dataclass(frozen=True, kw_only=True)
class FindOptions:
    name: Annotated[str, Argument("As in torch.nn.Linear.", "NAME")]
    all: Annotated[bool, Flag(f"Show or confirm all, and not the best {BEST_HITS}.")] = False
    confirm: Annotated[bool, Flag("Run them, and keep those that really call it.")] = False
    upstream: flags.Upstream = None
    release: flags.Release = None
    python: flags.Python = None
    backend: flags.Backend = None
    jobs: flags.Jobs = None
    timeout: flags.Timeout = None


@dataclass(frozen=True)
class ApiTests:
    api: str
    tests: list[Hit]  # the best first. With `confirm`, only those that called the API
    warnings: list[str]
    unconfirmed: "list[Observed] | None" = None  # with `confirm`, the others that were run
    not_run: int = 0

    def as_json(self) -> dict[str, Any]:
        top: dict[str, Any] = {"api": self.api, "warnings": self.warnings}
        if self.unconfirmed is not None:
            top["unconfirmed"] = [
                {**vars(each.hit), "calls": each.calls, "reason": each.reason}
                for each in self.unconfirmed
            ]
            top["not_run"] = self.not_run
        return top | {"tests": [vars(hit) for hit in self.tests]}


def find(options: FindOptions, context: Context) -> ApiTests:
    listener = context.listener
    with listener.working("reading the tests"):
        target = inspect_target(find_python(options.python)) if options.python else None
        if options.upstream:
            places, vocabulary = unpatched_places(options.upstream, options.release), None
        else:
            own = context.release(options.release, "--upstream")
            places, target = release_places(own), target or release_target(own)
            vocabulary, warnings = vocabulary_or_built_in(None, own.workspace.profiles)
            listener.warn(warnings)
        torch_folder = target.torch_folder if target else None
        hits = find_tests(options.name, places.upstream, torch_folder, vocabulary)
    listener.warn(hits.warnings)
    if not options.confirm:
        return ApiTests(options.name, hits.tests, hits.warnings)
    # These are slow to import, and only --confirm runs tests.
    from torchgraft.apis.confirming import confirm_hits
    from torchgraft.run.preparing import choose_runner, choose_target

    workspace, best = context.workspace, hits.tests if options.all else hits.tests[:BEST_HITS]
    target = target or choose_target(workspace, options.release, None)
    with listener.testing() as progress:
        runner = choose_runner(
            workspace, target, options.backend, options.timeout, options.jobs, progress=progress
        )
        observed = confirm_hits(options.name, best, places, runner)
    called = [each.hit for each in observed if each.calls]
    others = [each for each in observed if not each.calls]
    return ApiTests(options.name, called, hits.warnings, others, len(hits.tests) - len(observed))
