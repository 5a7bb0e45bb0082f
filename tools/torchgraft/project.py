"""`Project`: every verb of the command, from Python.

Each method imports its work when it is called, so that importing this module is quick.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from torchgraft.defaults import (
    BEST_HITS,
    DEFAULT_RELEASE,
    DEFAULT_TESTS,
    DEFAULT_THRESHOLD,
    LANGUAGES,
    TRIAGE_SECONDS,
)
from torchgraft.errors import TorchgraftError
from torchgraft.listener import Listener
from torchgraft.options import (
    PathLike,
    as_path,
    as_paths,
    as_text,
    as_texts,
    check_choice,
    check_positive,
    hardware_classes,
)

if TYPE_CHECKING:
    from torchgraft.adapt.editing.verbs import FileStates, OpenedFile
    from torchgraft.adapt.verb import Adaptation
    from torchgraft.apis.validate.verb import ApiValidation
    from torchgraft.apis.verbs.find import ApiTests
    from torchgraft.apis.verbs.generate import ApiSuites
    from torchgraft.apis.verbs.replay import ApiReplay
    from torchgraft.diagnose.limits.exporting import ExportedLimits
    from torchgraft.diagnose.limits.inferring import InferredLimits
    from torchgraft.diagnose.matrix.comparison import MatrixComparison
    from torchgraft.diagnose.matrix.model import Matrix
    from torchgraft.patching.apply import ApplyResult
    from torchgraft.report.history.verb import KeptRuns
    from torchgraft.report.triage import Triage
    from torchgraft.report.verb import Report
    from torchgraft.review.verb import FinishedReview
    from torchgraft.run.verb import FinishedRun
    from torchgraft.sync.steps import Prepared
    from torchgraft.sync.verb import Synced
    from torchgraft.sync.workspace import Checkup, NewWorkspace
    from torchgraft.upgrade.verb import Upgrades
    from torchgraft.upstream.fetch import Fetched
    from torchgraft.workspace.layout import Workspace
    from torchgraft.workspace.places import Places

OneOrMany = PathLike | Iterable[PathLike] | None


class Project:
    """The workspace that holds `folder`. Verbs that are given all their folders need none.

    A method takes the flags of its verb as keyword arguments, with the same defaults. Where a verb
    takes a list, one text will do. Relative paths start at the current folder, as usual in Python.

    A result's `ok` is False where the command would exit with 1. Where it would exit with 2, the
    method raises `TorchgraftError`. Nothing is printed: a `listener` hears of progress and warnings.
    """

    def __init__(self, folder: PathLike = ".", listener: Listener | None = None) -> None:
        self.folder = Path(os.path.abspath(folder))  # noqa: PTH100, as `..` must go but links stay
        self.listener = listener or Listener()

    def __repr__(self) -> str:
        return f"Project({str(self.folder)!r})"

    def _workspace(self) -> Workspace | None:
        from torchgraft.workspace.layout import Workspace

        return Workspace.find(self.folder)

    def _required_workspace(self, instead: str = "") -> Workspace:
        from torchgraft.workspace.layout import Workspace

        return Workspace.require(self.folder, instead)

    def _places(
        self,
        release: str | None,
        upstream: PathLike | None,
        patches: PathLike | None,
        out: PathLike | None = None,
    ) -> Places:
        from torchgraft.workspace.places import find_places

        return find_places(release, as_path(upstream), as_path(patches), as_path(out), self.folder)

    # The workspace

    def init(
        self, *, release: str = DEFAULT_RELEASE, source: PathLike | None = None, ci: bool = False
    ) -> NewWorkspace:
        """Makes a workspace in the project's folder. `ci` adds workflows, to an old one too."""
        from torchgraft.sync.workspace import make_workspace

        return make_workspace(self.folder, release, as_text(source), ci)

    def install_merge_driver(self) -> list[Path]:
        """Makes git merge patches with torchgraft in this clone. Returns the files to commit."""
        from torchgraft.sync.workspace import install_merge_driver

        return install_merge_driver(self._required_workspace().root)

    def doctor(
        self,
        *,
        release: str | None = None,
        python: PathLike | None = None,
        backend: str | None = None,
    ) -> Checkup:
        """Says what is missing here, and how to get it."""
        from torchgraft.sync.doctor import diagnose
        from torchgraft.sync.workspace import Checkup

        with self.listener.working("checking"):
            return Checkup(diagnose(release, as_text(python), backend, self.folder))

    def fetch(
        self,
        release: str | None = None,
        *,
        source: PathLike | None = None,
        update: bool = False,
        python: PathLike | None = None,
    ) -> Fetched:
        """Fetches a release's tests, and builds its interpreter."""
        from torchgraft.upstream.fetch import fetch_release

        chosen, source = self._required_workspace().release(release), as_text(source)
        if source and Path(source).is_dir() and not Path(source).is_absolute():
            source = os.path.relpath(source, chosen.workspace.root)
        with self.listener.working(f"fetching {chosen.name}"):
            fetched = fetch_release(chosen, source=source, python=as_text(python), update=update)
        self.listener.warn(fetched.warnings)
        return fetched

    def sync(
        self,
        *,
        release: str | None = None,
        python: PathLike | None = None,
        backend: str | None = None,
        jobs: int | None = None,
        force: bool = False,
        triage_seconds: float = TRIAGE_SECONDS,
        before_tests: Callable[[Prepared], None] | None = None,
        commit: str | None = None,
        no_patches: bool = False,
        device_only: bool = False,
        hw_classification: OneOrMany = None,
        shard: str = "",
        join: PathLike | None = None,
        faults: OneOrMany = None,
    ) -> Synced:
        """Fetches, adapts, applies, generates, runs and reports. It redoes only what changed.

        Failures are triaged for at most `triage_seconds`, and not at all if that is 0.
        `before_tests` is called with what has been done when the tests are about to start.
        """
        from dataclasses import replace

        from torchgraft.sync.steps import prepare, run_and_report
        from torchgraft.sync.verb import Synced

        check_positive(jobs=jobs)
        classes = hardware_classes(hw_classification)
        if shard and join:
            raise TorchgraftError("--shard and --join do not go together.")
        with self.listener.working("starting") as step:
            chosen = self._required_workspace().release(release)
            ready = prepare(
                chosen,
                python=as_text(python),
                backend=backend,
                step=step,
                commit=commit,
                no_patches=no_patches,
                faults=as_texts(faults),
            )
        self.listener.warn([*ready.fetched.warnings, *ready.adapted.warnings])
        self.listener.warn([warning for suite in ready.suites for warning in suite.warnings])
        if before_tests:
            before_tests(ready)
        with self.listener.testing() as progress:
            tested = run_and_report(
                replace(
                    ready.request, device_only=device_only, hw_classification=classes, shard=shard
                ),
                jobs=jobs,
                force=force,
                progress=progress,
                # The job that joins the shards does it for all of them.
                triage_seconds=0 if shard else triage_seconds,
                join=as_path(join),
            )
        return Synced(ready, tested)

    # Patches

    def adapt(
        self,
        selectors: OneOrMany = None,
        *,
        upstream: PathLike | None = None,
        patches: PathLike | None = None,
        release: str | None = None,
        move: bool = False,
        verify: bool = False,
        check: bool = False,
        diff: bool = False,
        merge: bool = False,
        python: PathLike | None = None,
        backend: str | None = None,
        jobs: int | None = None,
        timeout: float | None = None,
        keep_cpu: bool = False,
        undo: OneOrMany = None,
    ) -> Adaptation:
        """Writes patches by rule. With `check` or `diff` it only works them out.

        What is selected adds to the patches that are there. `undo` selects what to take back.
        """
        from torchgraft.adapt.patches import adapt_patches
        from torchgraft.adapt.verb import Adaptation, Verification, unused_settings

        check_positive(jobs=jobs, timeout=timeout)
        if verify and (check or diff or merge):
            raise TorchgraftError("--verify does not go with --check, --diff or --merge.")
        if undo and (verify or ((move or keep_cpu) and not selectors)):
            raise TorchgraftError(
                "--undo takes back all changes to its tests. It does not go with --verify, "
                "nor with --move or --keep-cpu unless other tests are selected."
            )
        places, chosen = self._places(release, upstream, patches), as_texts(selectors)
        if upstream and not patches:
            self.listener.warn(unused_settings(self._required_workspace()))
        verification, move = None, move or keep_cpu
        if verify:
            from torchgraft.adapt.verify import verify_patches
            from torchgraft.run.preparing import choose_bench, choose_target

            workspace = self._workspace()
            target = choose_target(workspace, release, as_text(python))
            with self.listener.testing() as progress:
                bench = choose_bench(workspace, target, backend, timeout, jobs, progress=progress)
                verified = verify_patches(places, chosen, bench, move=move, keep_cpu=keep_cpu)
            result = verified.adapted
            verification = Verification(verified.held, verified.decisions, bench.is_simulated)
        else:
            with self.listener.working("adapting"):
                write = not (check or diff)
                result = adapt_patches(
                    places,
                    chosen,
                    move=move,
                    merge=merge,
                    write=write,
                    keep_cpu=keep_cpu,
                    undo=as_texts(undo),
                )
        self.listener.warn(result.warnings)
        return Adaptation(**vars(result), verification=verification, is_check=check)

    def apply(
        self,
        *,
        upstream: PathLike | None = None,
        patches: PathLike | None = None,
        out: PathLike | None = None,
        strict: bool = False,
        release: str | None = None,
    ) -> ApplyResult:
        """Writes upstream's tests with the patches applied."""
        from torchgraft.upstream.applying import apply_places

        return apply_places(self._places(release, upstream, patches, out), strict=strict)

    def edit(
        self,
        file: PathLike,
        *,
        reason: str = "",
        no_editor: bool = False,
        upstream: PathLike | None = None,
        patches: PathLike | None = None,
        out: PathLike | None = None,
        release: str | None = None,
    ) -> OpenedFile:
        """Opens an adapted file in $VISUAL or $EDITOR, and puts the change into its patch."""
        from torchgraft.adapt.editing.verbs import edit_file

        places = self._places(release, upstream, patches, out)
        return edit_file(places, os.fspath(file), reason, no_editor=no_editor)

    def refresh(
        self,
        files: OneOrMany = None,
        *,
        reason: str = "",
        upstream: PathLike | None = None,
        patches: PathLike | None = None,
        out: PathLike | None = None,
        release: str | None = None,
        place: OneOrMany = None,
    ) -> FileStates:
        """Puts edits of the adapted tree into the patches."""
        from torchgraft.adapt.editing.placing import place_by_hand
        from torchgraft.adapt.editing.refresh import refresh
        from torchgraft.adapt.editing.verbs import FileStates

        places = self._places(release, upstream, patches, out)
        if place and files:
            raise TorchgraftError("--place rewrites the patch that it names, so it takes no FILE.")
        if place:
            return FileStates(place_by_hand(places, as_texts(place)))
        return FileStates(refresh(places, as_texts(files), reason))

    def status(
        self,
        *,
        upstream: PathLike | None = None,
        patches: PathLike | None = None,
        out: PathLike | None = None,
        release: str | None = None,
    ) -> FileStates:
        """Lists hand edits, open conflicts, broken patches and a stale tree."""
        from torchgraft.adapt.editing.status import status
        from torchgraft.adapt.editing.verbs import FileStates

        return FileStates(status(self._places(release, upstream, patches, out)))

    def upgrade(
        self,
        *,
        from_: PathLike | None = None,
        to: OneOrMany = None,
        patches: PathLike | None = None,
        out: PathLike | None = None,
        in_place: bool = False,
        expectations: OneOrMany = None,
        continue_: bool = False,
    ) -> Upgrades:
        """Carries patches and hand edits to another release."""
        from torchgraft.upgrade import ends
        from torchgraft.upgrade.verb import new_jobs, run_jobs

        targets, lists = as_texts(to), list(as_paths(expectations))
        old_set, new_set = as_path(patches), as_path(out)
        if not (targets or continue_):
            raise TorchgraftError("Pass --to with a release or an upstream folder, or --continue.")
        if not targets:
            return run_jobs(self.folder, ends.unfinished(new_set, self.folder), self.listener)
        source = as_text(from_) or self._required_workspace("--from").release().name
        if in_place:
            if not old_set or new_set or len(targets) > 1:
                raise TorchgraftError("--in-place takes --patches and one --to, and no --out.")
            new_set = old_set
            old_set, lists = ends.step_aside(source, targets[0], new_set, lists, self.folder)
        jobs = new_jobs(self.folder, source, targets, old_set, new_set, lists)
        return run_jobs(self.folder, jobs, self.listener)

    def review(
        self,
        paths: OneOrMany = None,
        *,
        upstream: PathLike | None = None,
        release: str | None = None,
        source: PathLike | None = None,
        diff: str | None = None,
        pr: str | None = None,
        post: bool = False,
        forge: str | None = None,
        api_url: str | None = None,
        lang: str = "en",
        fail_on: str = "high",
        fix: bool = False,
        baseline: PathLike | None = None,
        update_baseline: bool = False,
        confirm: bool = False,
        python: PathLike | None = None,
        backend: str | None = None,
        run: bool = False,
        findings: PathLike | None = None,
        unconfined: bool = False,
    ) -> FinishedReview:
        """Finds device mistakes and weakened tests. `diff` is of the current folder's repository."""
        from torchgraft.report.findings import Severity
        from torchgraft.review.verb import ReviewJob, ReviewRequest

        check_choice("lang", lang, LANGUAGES)
        check_choice("fail_on", fail_on, (*Severity, "never"))
        request = ReviewRequest(
            paths=as_paths(paths),
            upstream=as_path(upstream),
            release=release,
            source=as_text(source),
            diff=diff,
            pr=pr,
            post=post,
            forge=forge,
            api_url=api_url,
            lang=lang,
            fail_on=fail_on,
            fix=fix,
            baseline=as_path(baseline),
            update_baseline=update_baseline,
            confirm=confirm,
            python=as_text(python),
            backend=backend,
            run=run,
            findings=as_path(findings),
            unconfined=unconfined,
        )
        with self.listener.working("reviewing"):
            job = ReviewJob(request, self.folder, self.listener)
            review = job.run()
        if post:
            job.post(review)
        return review

    # Tests

    def run(
        self,
        selectors: OneOrMany = None,
        *,
        tree: PathLike | None = None,
        release: str | None = None,
        python: PathLike | None = None,
        backend: str | None = None,
        keyword: str = "",
        jobs: int | None = None,
        timeout: float | None = None,
        memory_gb: float | None = None,
        retries: int = 0,
        resume: bool = False,
        last_failed: bool = False,
        expectations: OneOrMany = None,
        update_expectations: bool = False,
        shard: str = "",
        durations: PathLike | None = None,
        executor: str = "local",
        out: PathLike | None = None,
        faults: OneOrMany = None,
        chip: str | None = None,
        devices: int | None = None,
        repeat: PathLike | None = None,
        limits: OneOrMany = None,
        no_fallback: bool = False,
        device_only: bool = False,
        ops: OneOrMany = None,
        recheck: bool = False,
        hw_classification: OneOrMany = None,
        sample: float | None = None,
        seed: int = 0,
    ) -> FinishedRun:
        """Runs tests, and gives each one a true outcome.

        `repeat` names stored results. That run is made again, and other arguments change it.
        `limits` take the place of the workspace's own.
        """
        from dataclasses import replace

        from torchgraft.run import verb as steps
        from torchgraft.run.preparing import run_request
        from torchgraft.simulator.launch import Simulation

        check_positive(
            jobs=jobs, timeout=timeout, memory_gb=memory_gb, devices=devices, sample=sample
        )
        if seed and not (sample or repeat):
            raise TorchgraftError("--seed is for a sample. Add --sample SECONDS.")
        workspace, lists = self._workspace(), as_paths(expectations)
        record = None
        if update_expectations:
            owner = None if tree or repeat else workspace
            record = steps.expectations_to_update(lists, owner, release)
        with self.listener.working("preparing the interpreter"):
            if repeat and (tree or release):
                raise TorchgraftError(
                    "--repeat runs the same tree, so it takes no --tree or --release."
                )
            if repeat:
                request = steps.repeated_request(
                    Path(repeat),
                    python=as_path(python),
                    backend=backend,
                    faults=as_texts(faults),
                    chip=chip,
                    devices=devices,
                )
            else:
                request = run_request(
                    workspace or (None if tree else self._required_workspace("--tree")),
                    release=release,
                    tree=as_path(tree),
                    python=as_text(python),
                    backend=backend,
                    simulation=Simulation(devices, chip, as_texts(faults)),
                )
        changes = steps.given_values(
            out=as_path(out),
            selectors=as_texts(selectors),
            keyword=keyword,
            expectations=(*request.expectations, *lists),
            timeout=timeout,
            memory_gb=memory_gb,
            jobs=jobs,
            retries=retries,
            resume=resume,
            last_failed=last_failed,
            shard=shard,
            durations=as_path(durations),
            executor=None if executor == "local" else executor,
            limits=as_paths(limits),
            no_fallback=no_fallback,
            device_only=device_only,
            ops=as_texts(ops),
            recheck=recheck,
            hw_classification=hardware_classes(hw_classification),
            sample=sample,
            seed=seed,
            command=(*request.command, *steps.limit_flags(as_paths(limits), no_fallback)),
        )
        request = steps.with_stopped_flags(replace(request, **changes), changes)
        return steps.finish_run(request, record, self.listener)

    def triage(
        self,
        results: PathLike | None = None,
        *,
        release: str | None = None,
        out: PathLike | None = None,
        lang: str = "en",
        seconds: float | None = None,
        examine_all: bool = False,
        again: bool = False,
        shard: str = "",
        jobs: int | None = None,
        timeout: float | None = None,
        executor: str | None = None,
        python: PathLike | None = None,
        tree: PathLike | None = None,
    ) -> Triage:
        """Finds the cause of each failure of a run. The result's `causes` has most tests first."""
        from torchgraft.diagnose.triage.triaging import TriageRequest, triage_run
        from torchgraft.upstream.target import find_python

        check_choice("lang", lang, LANGUAGES)
        check_positive(seconds=seconds, jobs=jobs, timeout=timeout)
        stored = (
            as_path(results) or self._required_workspace("a results file").release(release).build
        )
        request = TriageRequest(
            results=stored,
            out=as_path(out),
            language=lang,
            seconds=seconds,
            examine_all=examine_all,
            again=again,
            shard=shard,
            jobs=jobs,
            timeout=timeout,
            executor=executor,
            python=find_python(os.fspath(python)) if python else None,
            tree=as_path(tree),
        )
        with self.listener.testing() as progress:
            return triage_run(request, progress)

    def report(
        self,
        results: OneOrMany = None,
        *,
        compare: tuple[PathLike, PathLike] | None = None,
        release: str | None = None,
        tree: PathLike | None = None,
        out: PathLike | None = None,
        format: str | None = None,
    ) -> Report:
        """Renders or compares results. The result's `text` has the report, and `out` gets it."""
        from torchgraft.report.results_folder import named_results, results_folder
        from torchgraft.report.verb import FORMS, make_report

        check_choice("format", format or "text", FORMS)
        files = list(as_paths(results))
        if compare and (files or len(as_texts(compare)) != 2):
            raise TorchgraftError("--compare takes two results. For shards, name their folder.")
        if compare:
            files = [named_results(name, self.folder) for name in as_texts(compare)]
        elif not files and tree:
            files = [results_folder(Path(tree))]
        elif not files:
            files = [self._required_workspace("a results file").release(release).build]
        return make_report(files, format, as_path(out), is_comparison=bool(compare))

    def history(
        self,
        folder: PathLike | None = None,
        *,
        add: OneOrMany = None,
        keep: int | None = None,
        release: str | None = None,
    ) -> KeptRuns:
        """Lists the runs of a results folder, after importing those of `add` and pruning to `keep`."""
        from torchgraft.report.history.verb import kept_runs

        check_positive(keep=keep)
        own = as_path(folder) or self._required_workspace("a results folder").release(release).build
        kept = kept_runs(own, as_paths(add), keep)
        self.listener.warn(kept.warnings)
        return kept

    def interpreter(
        self,
        *,
        release: str | None = None,
        python: PathLike | None = None,
        backend: str | None = None,
        faults: OneOrMany = None,
        chip: str | None = None,
        devices: int | None = None,
    ) -> tuple[Path, dict[str, str]]:
        """What `exec` starts: the target interpreter, and the environment that gives it the backend."""
        from torchgraft.run.preparing import choose_profile, choose_target
        from torchgraft.simulator.launch import Simulation, backend_variables

        check_positive(devices=devices)
        workspace, simulation = self._workspace(), Simulation(devices, chip, as_texts(faults))
        with self.listener.working("preparing the interpreter"):
            target = choose_target(workspace, release, as_text(python))
            variables = backend_variables(target, choose_profile(workspace, backend), simulation)
        return target.python, os.environ | variables

    def exec(
        self,
        arguments: OneOrMany = None,
        *,
        release: str | None = None,
        python: PathLike | None = None,
        backend: str | None = None,
        faults: OneOrMany = None,
        chip: str | None = None,
        devices: int | None = None,
    ) -> int:
        """Runs the target interpreter with these arguments, and returns its exit status."""
        import subprocess

        program, variables = self.interpreter(
            release=release,
            python=python,
            backend=backend,
            faults=faults,
            chip=chip,
            devices=devices,
        )
        return subprocess.run(
            [program, *as_texts(arguments)], env=variables, check=False
        ).returncode

    # What a chip can do

    def matrix(
        self,
        ops: OneOrMany = None,
        *,
        dtypes: OneOrMany = None,
        forward_only: bool = False,
        samples: int | None = None,
        release: str | None = None,
        python: PathLike | None = None,
        backend: str | None = None,
        out: PathLike | None = None,
        jobs: int | None = None,
        timeout: float | None = None,
        memory_gb: float | None = None,
        resume: bool = False,
        shard: str = "",
        executor: str = "local",
        faults: OneOrMany = None,
        chip: str | None = None,
        devices: int | None = None,
    ) -> Matrix:
        """Tries every entry of OpInfo in every dtype on the device, against the CPU."""
        from torchgraft.diagnose.limits.verbs import chosen_dtypes, matrix_folder
        from torchgraft.diagnose.matrix.filling import MatrixRequest, fill_matrix
        from torchgraft.run.preparing import choose_profile, choose_target
        from torchgraft.simulator.launch import Simulation
        from torchgraft.workspace.config import Config

        check_positive(
            samples=samples, jobs=jobs, timeout=timeout, memory_gb=memory_gb, devices=devices
        )
        workspace = self._workspace()
        config = workspace.config if workspace else Config()
        with self.listener.working("preparing the interpreter"):
            request = MatrixRequest(
                ops=as_texts(ops),
                dtypes=chosen_dtypes(as_texts(dtypes)),
                profile=choose_profile(workspace, backend),
                target=choose_target(workspace, release, as_text(python)),
                out=as_path(out) or matrix_folder(workspace, release, self.folder),
                backward=not forward_only,
                samples=samples,
                simulation=Simulation(devices, chip, as_texts(faults)),
                timeout=timeout or config.timeout,
                memory_gb=memory_gb or config.memory_gb,
                jobs=jobs,
                shard=shard,
                executor=executor,
                resume=resume,
            )
        with self.listener.testing() as progress:
            return fill_matrix(request, progress)

    def matrix_join(self, shards: OneOrMany, *, out: PathLike | None = None) -> Matrix:
        """Writes one matrix from its shards, by default beside the first of them."""
        from torchgraft.diagnose.matrix.model import load_matrix
        from torchgraft.diagnose.matrix.output import write_matrix

        if not (paths := as_paths(shards)):
            raise TorchgraftError("Name the shards, or the folder that holds them.")
        beside = paths[0] if paths[0].is_dir() else paths[0].parent
        return write_matrix(load_matrix(paths), as_path(out) or beside)

    def matrix_compare(self, first: PathLike, second: PathLike) -> MatrixComparison:
        """What differs between two matrices. Each is a file, a folder or a release."""
        from torchgraft.diagnose.limits.verbs import named_matrix
        from torchgraft.diagnose.matrix.comparison import MatrixComparison
        from torchgraft.diagnose.matrix.model import load_matrix

        paths = (named_matrix(name, self._workspace()) for name in as_texts((first, second)))
        return MatrixComparison.of(*(load_matrix([path]) for path in paths))

    def limits_infer(
        self,
        inputs: OneOrMany,
        *,
        out: PathLike | None = None,
        release: str | None = None,
        python: PathLike | None = None,
        backend: str | None = None,
    ) -> InferredLimits:
        """Adds the fewest limits that explain a matrix, a triage or a skip list to a limits file."""
        from torchgraft.diagnose.limits.inferring import infer_limits
        from torchgraft.diagnose.limits.inputs import LimitInputs
        from torchgraft.diagnose.limits.verbs import backend_of, target_at_hand
        from torchgraft.run.preparing import choose_profile

        workspace = self._workspace()
        with self.listener.working("inferring"):
            read = LimitInputs.read(as_paths(inputs), choose_profile(workspace, backend))
            profile = backend_of(read, workspace, backend, has_out=bool(out))
            file = as_path(out) or self._required_workspace("--out").limits(profile.name)
            found = infer_limits(
                read, file, profile, lambda: target_at_hand(workspace, release, as_text(python))
            )
        self.listener.warn(found.warnings)
        return found

    def limits_export(
        self,
        file: PathLike | None = None,
        *,
        out: PathLike,
        using: OneOrMany = None,
        backend: str | None = None,
        chip: str = "",
        torch: str = "",
        force: bool = False,
    ) -> ExportedLimits:
        """Writes limits as a `TORCH_TEST_DEVICES` file (.py), or as a disabled-tests list (.json)."""
        from torchgraft.diagnose.limits.exporting import export_limits
        from torchgraft.run.preparing import choose_profile

        profile = choose_profile(self._workspace(), backend)
        source = as_path(file) or self._required_workspace("a limits file").limits(profile.name)
        done = export_limits(source, Path(out), as_paths(using), profile, chip, torch, force)
        self.listener.warn(done.warnings)
        return done

    # Single APIs

    def api_find(
        self,
        name: str,
        *,
        all: bool = False,
        confirm: bool = False,
        upstream: PathLike | None = None,
        release: str | None = None,
        python: PathLike | None = None,
        backend: str | None = None,
        jobs: int | None = None,
        timeout: float | None = None,
    ) -> ApiTests:
        """Lists the upstream tests that exercise an API. `confirm` runs the best 30, or `all`."""
        from torchgraft.apis.find import find_tests
        from torchgraft.apis.verbs.find import ApiTests
        from torchgraft.backends.vocabulary import vocabulary_or_built_in
        from torchgraft.upstream.interpreters import release_target
        from torchgraft.upstream.target import find_python, inspect_target
        from torchgraft.workspace.places import release_places, unpatched_places

        check_positive(jobs=jobs, timeout=timeout)
        with self.listener.working("reading the tests"):
            target = inspect_target(find_python(os.fspath(python))) if python else None
            if upstream:
                places, vocabulary = unpatched_places(Path(upstream), release), None
            else:
                own = self._required_workspace("--upstream").release(release)
                places, target = release_places(own), target or release_target(own)
                vocabulary, warnings = vocabulary_or_built_in(None, own.workspace.profiles)
                self.listener.warn(warnings)
            torch_folder = target.torch_folder if target else None
            hits = find_tests(name, places.upstream, torch_folder, vocabulary)
        self.listener.warn(hits.warnings)
        found = ApiTests(name, hits.tests, hits.warnings)
        if not confirm:
            return found
        from torchgraft.apis.confirming import confirm_hits
        from torchgraft.run.preparing import choose_bench, choose_target

        workspace, best = self._workspace(), found.tests if all else found.tests[:BEST_HITS]
        target = target or choose_target(workspace, release, None)
        with self.listener.testing() as progress:
            bench = choose_bench(workspace, target, backend, timeout, jobs, progress=progress)
            return found.confirmed_by(confirm_hits(name, best, places, bench))

    def api_generate(
        self,
        names: OneOrMany = None,
        *,
        out: PathLike | None = None,
        specs: PathLike | None = None,
        header: PathLike | None = None,
        compile: OneOrMany = None,
        python: PathLike | None = None,
        backend: str | None = None,
        release: str | None = None,
        behaviour: bool = False,
        together: bool = False,
        upstream: PathLike | None = None,
        repository: PathLike | None = None,
    ) -> ApiSuites:
        """Writes a suite of plain tests for each API, or for each spec if no API is named."""
        from torchgraft.apis.suites import generate
        from torchgraft.apis.verbs.generate import ApiSuites, tests_at_hand, unknown_apis
        from torchgraft.run.preparing import choose_profile, choose_target

        workspace, apis = self._workspace(), as_texts(names)
        out = as_path(out) or (self.folder if repository else None)
        out = out or self._required_workspace("--out").release(release).suites
        folder = as_path(specs)
        if not folder and workspace:
            folder = workspace.api_specs
        elif not folder and apis:
            folder = out / "specs"
        chosen = generate.chosen_specs(apis, folder)
        chosen = [generate.with_compile_backends(spec, as_texts(compile)) for spec in chosen]
        chosen = generate.as_behaviour(chosen, together) if behaviour or together else chosen
        with self.listener.working("inspecting the APIs"):
            target = choose_target(workspace, release, as_text(python))
            suites = generate.generate_suites(
                chosen,
                target,
                choose_profile(workspace, backend),
                out,
                as_path(header),
                upstream=tests_at_hand(as_path(upstream), workspace, release),
                repository=as_path(repository),
            )
        unknown = unknown_apis(chosen, suites)
        self.listener.warn([warning for suite in suites for warning in suite.warnings])
        return ApiSuites(suites, target.torch_version, folder, unknown)

    def api_replay(
        self,
        file: PathLike,
        *,
        api: str,
        diff_thd: float = DEFAULT_THRESHOLD,
        pct_thd: float = DEFAULT_THRESHOLD,
        strict: bool = False,
        emit: PathLike | None = None,
        python: PathLike | None = None,
        backend: str | None = None,
        release: str | None = None,
        faults: OneOrMany = None,
        chip: str | None = None,
    ) -> ApiReplay:
        """Runs a captured call on the device, against the CPU."""
        from torchgraft.apis.replay import Limits, replay
        from torchgraft.apis.verbs.replay import ApiReplay
        from torchgraft.run.preparing import choose_profile, choose_target
        from torchgraft.simulator.launch import Simulation, is_simulated

        workspace, limits = self._workspace(), Limits(diff_thd, pct_thd, strict)
        with self.listener.working("replaying the call"):
            target = choose_target(workspace, release, as_text(python))
            profile = choose_profile(workspace, backend)
            simulation = Simulation(chip=chip, faults=as_texts(faults))
            result = replay(Path(file), api, target, profile, limits, simulation, as_path(emit))
        return ApiReplay(
            **vars(result),
            api=api,
            torch=target.torch_version,
            backend=profile.name,
            simulated=is_simulated(target, profile),
        )

    def api_validate(
        self,
        names: OneOrMany = None,
        *,
        names_file: PathLike | None = None,
        release: OneOrMany = None,
        tests: int = DEFAULT_TESTS,
        generate: bool = False,
        compile: OneOrMany = None,
        lang: str = "en",
        out: PathLike | None = None,
        upstream: PathLike | None = None,
        python: PathLike | None = None,
        backend: str | None = None,
        jobs: int | None = None,
        timeout: float | None = None,
        faults: OneOrMany = None,
        chip: str | None = None,
        unconfined: bool = False,
    ) -> ApiValidation:
        """Finds or generates tests for each API, runs them, and writes the evidence."""
        from torchgraft.apis.specs import checked_name, read_names
        from torchgraft.apis.validate.progress import Progress
        from torchgraft.apis.validate.validation import validate
        from torchgraft.apis.validate.verb import ApiValidation, store_evidence, validation_sites
        from torchgraft.run.preparing import choose_bench
        from torchgraft.simulator.launch import Simulation

        check_choice("lang", lang, LANGUAGES)
        check_positive(tests=tests, jobs=jobs, timeout=timeout)
        listed = read_names(Path(names_file)) if names_file else ()
        apis = dict.fromkeys([*map(checked_name, as_texts(names)), *listed])
        if not apis:
            raise TorchgraftError("Name an API, as in: torchgraft api validate torch.nn.Linear")
        workspace, compilers = None if upstream else self._workspace(), as_texts(compile)
        root = workspace.root if workspace else self.folder
        out = (as_path(out) or root / "build/validation").absolute()
        simulation = Simulation(chip=chip, faults=as_texts(faults))
        progress = Progress(out, lang, [tests, generate, lang, compilers])
        with self.listener.working("starting") as step:
            sites = validation_sites(
                workspace,
                as_texts(release),
                as_path(upstream),
                as_text(python),
                out,
                step,
                search=not generate,
            )
            for site in sites:
                self.listener.warn(() if generate else site.notes)
                bench = choose_bench(workspace, site.target, backend, timeout, jobs, simulation)
                bench = bench.confined(unconfined)
                for api in apis:
                    step(f"validating {api} on {site.name}")
                    found = progress.resumed(progress.key(api, site, bench), site) or validate(
                        api, site, bench, tests=tests, lang=lang, compile_with=compilers
                    )
                    progress.add(progress.key(api, site, bench), site, found)
        self.listener.warn(progress.warnings)
        specs, simulated = store_evidence(progress, site, compilers), bench.is_simulated
        return ApiValidation(progress.found, progress.page, specs, site, simulated, progress.text)
