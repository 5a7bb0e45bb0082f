import os
import shutil

import pytest
from hypothesis import settings

import interpreters
from support import ROOT, program, write

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_state(tmp_path_factory):
    """The results of `--tree` do not go into the developer's home folder."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def python():
    """An interpreter with torch 2.8.0."""
    return interpreters.of_release("2.8.0")


@pytest.fixture(scope="session")
def newest_python():
    return interpreters.newest_wheel()


@pytest.fixture(scope="session")
def oldest_torch():
    return interpreters.oldest()


@pytest.fixture(scope="session")
def newest_torch():
    return interpreters.newest()


@pytest.fixture(scope="session")
def xla_python():
    return interpreters.with_xla()


@pytest.fixture
def sample(tmp_path, python):
    """A workspace with the two sample releases."""
    root = tmp_path / "a workspace"
    for name in ("sample-1", "sample-2"):
        shutil.copytree(ROOT / "upstream_tests" / name, root / "upstream_tests" / name)
    releases = "".join(
        f'[releases.{name}]\nsource = "upstream_tests/{name}"\npython = "{python}"\n'
        for name in ("sample-1", "sample-2")
    )
    adapter = (ROOT / "adapters/sample.toml").read_bytes()
    return write(root, {"torchgraft.toml": releases, "adapters/sample.toml": adapter})


@pytest.fixture
def browser():
    from selenium import webdriver  # slow to import

    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    flags = (
        "headless disable-gpu no-first-run disable-background-networking disable-component-update"
    )
    for flag in [*flags.split(), *(["no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as driver:
        yield driver
