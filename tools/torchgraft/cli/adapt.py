from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from torchgraft.cli import options
from torchgraft.cli.options import Format, FormatOption
from torchgraft.cli.output import counted, finish, test_progress, warn, working
from torchgraft.errors import TorchgraftError

if TYPE_CHECKING:
    from torchgraft.adapt.patches import AdaptResult
    from torchgraft.workflows.verify import Verified


def _census_lines(result: "AdaptResult") -> Iterator[str]:
    from torchgraft.adapt.census import census

    rows = census({file.path: file.output for file in result.files})
    width = max((len(row.folder) for row in rows), default=0)
    if rows:
        yield f"{'folder':<{max(width, 6)}}  freed  moved   left  commonest reason for leaving"
    for row in rows:
        reason = next((f"{why} ({count})" for why, count in row.reasons.items()), "")
        yield f"{row.folder:<{max(width, 6)}} {row.freed:6} {row.moved:6} {row.left:6}  {reason}".rstrip()


def adapt_lines(result: "AdaptResult", verb: str = "written") -> Iterator[str]:
    for file in result.files:
        if file.reason:
            yield f"{'FAILED' if file.status == 'failed' else 'note'}: {file.path}: {file.reason}"
    patches = sum(file.status == "adapted" for file in result.files)
    sites = sum(len(file.output.left) for file in result.files)
    yield (
        f"{counted(patches, 'patch')} for {counted(len(result.files), 'file')} "
        f"({sum(file.outdated for file in result.files):,} {verb}): "
        f"{counted(len(result.tests('freed')), 'test')} freed, {len(result.tests('moved')):,} moved, "
        f"{counted(sites, 'site')} left"
    )


def _verified_lines(verified: "Verified", simulated: bool) -> Iterator[str]:
    yield from (f"{each.decision}: {each.test}: {each.reason}" for each in verified.decisions)
    where = "the simulated device, which is no proof for hardware" if simulated else "the device"
    yield f"{counted(verified.held, 'rewritten test')} held on {where}"


def adapt(
    selectors: options.Selectors = None,
    upstream: options.Upstream = None,
    patches: options.Patches = None,
    release: options.Release = None,
    move: Annotated[bool, Option("--move", help="Move CPU tests to the device too.")] = False,
    verify: Annotated[
        bool, Option("--verify", help="Run each changed test, and take back what fails.")
    ] = False,
    check: Annotated[bool, Option("--check", help="Write nothing; fail if out of date.")] = False,
    diff: Annotated[bool, Option("--diff", help="Write nothing; print the patches.")] = False,
    merge: Annotated[
        bool, Option("--merge", help="Add the rules' changes to hand-made patches.")
    ] = False,
    left: Annotated[bool, Option("--left", help="List each site left, and why.")] = False,
    python: options.Python = None,
    backend: options.Backend = None,
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    form: FormatOption = Format.TEXT,
) -> None:
    """Write patches by rule."""
    import sys

    from torchgraft.adapt.patches import adapt_patches
    from torchgraft.workspace.places import find_places

    if verify and (check or diff or merge):
        raise TorchgraftError("--verify does not go with --check, --diff or --merge.")
    places = find_places(release, upstream, patches)
    extra: dict[str, Any] = {}
    lines: list[str] = []
    if verify:
        from torchgraft.workflows.running import choose_bench, choose_target
        from torchgraft.workflows.verify import verify_patches
        from torchgraft.workspace.layout import Workspace

        workspace = Workspace.find()
        target = choose_target(workspace, release, python)
        with test_progress() as progress:
            bench = choose_bench(workspace, target, backend, timeout, jobs, progress=progress)
            verified = verify_patches(places, selectors or (), bench, move=move)
        simulated = bench.profile.simulated
        result, lines = verified.adapted, list(_verified_lines(verified, simulated))
        extra = {"simulated": simulated, "held": verified.held}
        extra["decisions"] = [vars(each) for each in verified.decisions]
    else:
        with working("adapting"):
            write = not (check or diff)
            result = adapt_patches(places, selectors or (), move=move, merge=merge, write=write)
    warn(result.warnings)
    outdated = [file.path for file in result.files if file.outdated]
    ok = result.ok and not (check and outdated)
    if diff:
        shown = b"".join(file.patch for file in result.files)
        extra["diff"] = shown.decode(errors="replace")
        if form == Format.TEXT:
            sys.stdout.buffer.write(shown)  # as it is, so that it can be piped to `git apply`
            warn(f"{file.path}: {file.reason}" for file in result.files if file.reason)
            finish(form, {}, (), ok)
    if left:
        lines += [f"{f.path}:{n}: {why}" for f in result.files for n, _, why in f.output.left]
    if check:
        lines += [f"out of date: {path}" for path in outdated]
    if form == Format.TEXT:
        lines = [*_census_lines(result), *lines]
    lines += adapt_lines(result, "out of date" if check else "written")
    finish(form, extra | result.as_json() if form == Format.JSON else {}, lines, ok)
