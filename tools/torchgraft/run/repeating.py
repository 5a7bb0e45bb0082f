"""Makes the request for a run again, from the results that it left."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from torchgraft.errors import TorchgraftError
from torchgraft.report.recipe import Recipe
from torchgraft.report.results import Setting
from torchgraft.report.shards import load_run
from torchgraft.run.preparing import choose_target, run_request
from torchgraft.run.request import RunRequest
from torchgraft.simulator.launch import Simulation
from torchgraft.workspace.layout import Workspace


def _recipe_of_command(setting: Setting, results: Path) -> Recipe:
    """Older results have no recipe. Their command names all but the selection and the limits."""
    pairs = [(flag, value) for flag, value in pairwise(setting.command) if flag.startswith("--")]
    flags = dict(pairs)
    workspace = Workspace.find(results)
    if "--tree" in flags:
        tree = Path(flags["--tree"])
    elif workspace and "--release" in flags:
        tree = workspace.release(flags["--release"]).build
    else:
        raise TorchgraftError(f"{results} does not say which tests it ran. Run them again.")
    return Recipe(
        tree=tree,
        python=choose_target(workspace, flags.get("--release"), flags.get("--python")).python,
        backend=flags.get("--backend", setting.backend),
        release=setting.release,
        devices=int(flags["--devices"]) if flags.get("--devices", "").isdecimal() else None,
        chip=flags.get("--chip"),
        faults=tuple(value for flag, value in pairs if flag == "--fault"),
    )


def stored_recipe(results: Path) -> Recipe:
    """`results` is a results file, or the folder that holds a run's."""
    run = load_run([results])
    if run.setting.recipe:
        return run.setting.recipe
    files = tuple(dict.fromkeys(test.path for test in run.tests))
    return replace(_recipe_of_command(run.setting, results), selectors=files)


def recipe_request(recipe: Recipe) -> RunRequest:
    """Its results go where those of any run of that tree go, unless `out` is replaced."""
    workspace = Workspace.find(recipe.tree)
    release = workspace.release(recipe.release) if workspace and recipe.release else None
    is_own_tree = release is not None and release.build == recipe.tree
    request = run_request(
        workspace,
        release=recipe.release or None,
        tree=None if is_own_tree else recipe.tree,
        python=str(recipe.python),
        backend=recipe.backend,
        simulation=Simulation(recipe.devices, recipe.chip, recipe.faults),
    )
    # The run's own selectors already include the workspace's.
    return replace(
        request,
        selectors=recipe.selectors,
        default_selectors=(),
        keyword=recipe.keyword,
        expectations=recipe.expectations,
        timeout=recipe.timeout or request.timeout,
        memory_gb=recipe.memory_gb,
        jobs=recipe.jobs,
        retries=recipe.retries,
        shard=recipe.shard,
        durations=recipe.durations,
        executor=recipe.executor,
        limits=recipe.limits,
        no_fallback=recipe.no_fallback,
        device_only=recipe.device_only,
        recheck=recipe.recheck,
        hw_classification=recipe.hw_classification,
        sample=recipe.sample,
        seed=recipe.seed,
    )
