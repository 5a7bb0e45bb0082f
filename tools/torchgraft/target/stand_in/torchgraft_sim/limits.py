"""The one error for what the simulator cannot do."""

# The compiled half raises the same error; `torchgraft run` looks for this text.
PREFIX = "torchgraft simulator limit: "


def limit(what: str) -> NotImplementedError:
    return NotImplementedError(PREFIX + what)
