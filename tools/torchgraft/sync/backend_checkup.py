"""What `doctor` says of a backend: what it has, and what the results lose by each thing it lacks."""

from torchgraft.backends.profile import Profile
from torchgraft.run.native import build_interceptor, recorder_or_problem
from torchgraft.simulator.build import BuildError
from torchgraft.simulator.launch import backend_variables
from torchgraft.sync.diagnosis import Diagnosis, Health
from torchgraft.target.torchgraft_target.encoding import encode
from torchgraft.upstream.target import Target, ask, calling_main

_CHECK = calling_main("device.checkup")
_SECONDS = 3600
_NEEDED = ("start", "copies", "probe")
# By the name of its trial in the target: what follows if the backend fails it.
_WITHOUT = {
    "start": "Install {package} there, and the driver; or pass another --python.",
    "copies": "No test can run. torchgraft needs tensor.to(device) and tensor.cpu().",
    "probe": "A device that fails this small sum gets no tests.",
    "device_tests": "Upstream's device tests will run on the CPU only, or fail. Give `test_base` in the profile.",
    "recorded_ops": "Results will list no ops, and triage and the matrix may not see any.",
    "comparing_ops": "Triage, the matrix and limits will not work. They need a C++ compiler.",
    "dtypes": "Tests that use these will fail. `torchgraft limits infer` can propose limits for them.",
    "gradients": "Tests of gradients will fail, and the matrix needs --forward-only.",
    "strides": "Ops are compared on contiguous inputs only, so a bug that needs a view may be missed.",
    "storage": "Inputs are compared by their values, so a write beside a tensor may be missed.",
    "waiting": "torchgraft waits by copying results to the CPU. Or give `wait` under [calls].",
    "memory_statistics": "Use of the device is known from ops alone, not from a kernel that is launched directly.",
    "chip_name": "Results will name no chip, and limits cannot be for one. Give `chip_name` under [calls].",
    "fallbacks": "No op that falls back to the CPU will be seen. Check `fallbacks` under [calls].",
    "full_precision": "If such a mode is on, sound ops may be called wrong. Check `reduced_precision` under [calls].",
}


def _libraries(target: Target) -> tuple[list[str], dict[str, str]]:
    """Returns the recorder and the interceptor, and why one was not built, by its trial."""
    recorder, problem = recorder_or_problem(target)
    problems, interceptor = {"recorded_ops": problem}, ""
    try:
        interceptor = str(build_interceptor(target))
    except (BuildError, OSError) as error:
        problems["comparing_ops"] = " ".join(str(error).splitlines())
    return [str(recorder or ""), interceptor], problems


def _of_fallbacks(profile: Profile) -> Diagnosis:
    if profile.wording.fallbacks != Profile("", "").wording.fallbacks:
        return Diagnosis("fallbacks", Health.OK, "they are read from the backend's warnings")
    return Diagnosis(
        "fallbacks",
        Health.NOTE,
        "only warnings in torch's own words are known",
        "Any other op that runs on the CPU counts as the device's. "
        "Give `fallbacks` under [wording] or [calls].",
    )


def check_backend(target: Target, profile: Profile) -> list[Diagnosis]:
    variables = backend_variables(target, profile)

    def tried(libraries: list[str], *names: str) -> dict[str, tuple[bool, str]]:
        arguments = encode(profile.for_target), *libraries, *names
        return dict(ask(target.python, _CHECK, *arguments, env=variables, seconds=_SECONDS))

    # The libraries take a while to build, and are of no use without a device.
    answers, problems = tried(["", ""], *_NEEDED), dict[str, str]()
    if all(has for has, _ in answers.values()):
        libraries, problems = _libraries(target)
        answers |= tried(libraries, *(name for name in _WITHOUT if name not in _NEEDED))
    found = []
    for trial, (has, detail) in answers.items():
        name = f"backend {profile.name}" if trial == "start" else trial.replace("_", " ")
        if not has:
            status = Health.MISSING if trial in _NEEDED else Health.NOTE
            fix = _WITHOUT[trial].format(package=profile.vendor_import or "a torch for it")
            found.append(Diagnosis(name, status, problems.get(trial) or detail, fix))
        elif detail:
            found.append(Diagnosis(name, Health.OK, detail))
        elif trial == "fallbacks" and profile.device_type != "cuda":  # which has none
            found.append(_of_fallbacks(profile))
    return found
