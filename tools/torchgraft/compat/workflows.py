from torchgraft.workflows.doctor import Health
from torchgraft.workflows.file_states import status
from torchgraft.workflows.trials import TrialRunner
from torchgraft.workflows.validate.sites import ValidationSite

FORWARDS = {
    "doctor.MISSING": Health.MISSING,
    "doctor.NOTE": Health.NOTE,
    "doctor.OK": Health.OK,
    "editing.status": status,
    "trials.Bench": TrialRunner,
    "validate.sites.Site": ValidationSite,
    "verify.Bench": TrialRunner,
}
