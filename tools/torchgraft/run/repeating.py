"""Makes the request for a run again, from the results that it left."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.report.recipe import JUDGING_OPTIONS, Recipe
from torchgraft.report.results import Setting
from torchgraft.report.shards import load_run
from torchgraft.run.earlier_runs import stopped_setting
from torchgraft.run.options import RunOptions
from torchgraft.run.preparing import choose_target, run_request
from torchgraft.run.request import RunRequest
from torchgraft.simulator.launch import Simulation
from torchgraft.workspace.layout import Workspace

# The options of a stopped run that `--resume` takes over, so that the user need not repeat them.
_KEPT_ON_RESUME = ("limits", "durations", *(each.name for each in JUDGING_OPTIONS))


def _recipe_of_command(setting: Setting, results: Path) -> Recipe:
    """Reads the recipe of results that store none. Their command lacks selection and limits."""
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
        python=str(choose_target(workspace, flags.get("--release"), flags.get("--python")).python),
        backend=flags.get("--backend", setting.backend),
        release=setting.release,
        devices=int(flags["--devices"]) if flags.get("--devices", "").isdecimal() else None,
        chip=flags.get("--chip"),
        faults=tuple(value for flag, value in pairs if flag == "--fault"),
    )


def stored_recipe(results: Path) -> Recipe:
    """Returns the recipe of a results file, or of the run in a folder."""
    run = load_run([results])
    if run.setting.recipe and run.setting.recipe.tree:
        return run.setting.recipe
    files = tuple(dict.fromkeys(test.path for test in run.tests))
    return replace(_recipe_of_command(run.setting, results), selectors=files)


def recipe_request(recipe: Recipe) -> RunRequest:
    """Returns the request that a recipe stands for, with the workspace's settings left out."""
    workspace = Workspace.find(recipe.tree)
    release = workspace.release(recipe.release) if workspace and recipe.release else None
    is_own_tree = release is not None and release.build == recipe.tree
    options = replace(RunOptions(**vars(recipe)), tree=None if is_own_tree else recipe.tree)
    # The recipe already has what the workspace added to that run.
    return replace(
        run_request(workspace, options),
        default_selectors=(),
        expectations=recipe.expectations,
        limits=recipe.limits,
        memory_gb=recipe.memory_gb,
    )


def _taken_over(recipe: Recipe, options: RunOptions, names: Iterable[str]) -> dict[str, Any]:
    """Returns the recipe's values of these options, unless the user gave them anew."""
    anew = {*options.given, *options.without}
    return {name: getattr(recipe, name) for name in names if name not in anew}


def repeated_request(results: Path, options: RunOptions) -> RunRequest:
    """Returns the request for `--repeat`. It keeps the results folder of the stored run."""
    recipe = stored_recipe(results)
    kept = _taken_over(recipe, options, vars(recipe))
    if "expectations" not in options.without:
        kept["expectations"] = (*recipe.expectations, *options.expectations)
    out = options.out or (results if results.is_dir() else results.parent)
    return recipe_request(replace(options, **kept, out=out))


def resumed_request(request: RunRequest) -> RunRequest:
    """Returns the request for `--resume`: the stopped run's flags hold unless they are given."""
    setting = stopped_setting(request)
    if not (setting and (recipe := setting.recipe)):
        return request
    names = (*_KEPT_ON_RESUME, *(vars(Simulation()) if request.profile.simulated else ()))
    kept = {name: value for name, value in _taken_over(recipe, request, names).items() if value}
    lists = dict.fromkeys(path.absolute() for path in (*recipe.expectations, *request.expectations))
    return replace(
        request, **kept, expectations=tuple(lists), command=setting.command or request.command
    )
