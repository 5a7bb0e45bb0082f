"""Tells which device a change is for, and finds a simulator of that name."""

import re
from dataclasses import replace

from torchgraft.backends.accelerator import Accelerator
from torchgraft.backends.torch_names import WITHOUT_PROFILE
from torchgraft.review.subject import Subject
from torchgraft.run.trials import TrialRunner
from torchgraft.simulator.launch import simulated_as

_PLUGIN_IMPORT = re.compile(r"(?m)^\s*(?:import|from) torch_(\w+)")


def device_of(subject: Subject) -> Accelerator | str:
    """Returns the accelerator that a change is for, or only its name if no profile describes it."""
    added, known = subject.new.changed_text, subject.vocabulary.accelerators
    target, removed = subject.targets[0], subject.old.changed_text if subject.old else ""
    plugins = (name for name in _PLUGIN_IMPORT.findall(added) if re.search(rf"\b{name}\b", added))
    for name in () if target.mention.search(added) else (*plugins, *WITHOUT_PROFILE):
        mention = Accelerator(name, f"torch.{name}").mention
        if name not in known and len(mention.findall(added)) > len(mention.findall(removed)):
            return name
    return target


def runner_for(device: Accelerator | str, simulator: TrialRunner) -> TrialRunner | None:
    """Returns the simulator under the device's name, or None if it cannot take that name."""
    profile = None if isinstance(device, str) else simulated_as(device)
    return replace(simulator, profile=profile) if profile else None


def why_not_run(device: Accelerator | str) -> str:
    if isinstance(device, str):
        return f"Changes for {device} were not run, as no profile describes that device."
    return f"Changes for {device.device_type} were not run, as that device cannot be simulated."
