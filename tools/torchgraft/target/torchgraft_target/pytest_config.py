"""Recognises a project's config for pytest. The tool and its workers both ask here."""

import re

# In pytest's order, each with what it must hold to count.
CONFIGS = {
    **dict.fromkeys(("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"), rb""),
    "pyproject.toml": rb"(?m)^\s*(\[\s*)?(tool\.)?pytest[.\]]",
    "tox.ini": rb"(?m)^\[pytest\]",
    "setup.cfg": rb"(?m)^\[tool:pytest\]",
}
# At a project's root, these tell pytest what its tests mean.
PYTEST_FILES = ("conftest.py", *CONFIGS)


def is_read_by_pytest(name: str, text: bytes) -> bool:
    return bool(re.search(CONFIGS.get(name, rb""), text))


def is_pytorchs(text: bytes) -> bool:
    """Recognises PyTorch's own conftest.py and pytest.ini, by a setting for the reports of its CI."""
    return b"junit_logging_reruns" in text
