"""Settings and fixtures for the tests and the doctests."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def data_dir():
    """The cache of the public datasets. Tests never download, so they skip without it."""
    folder = Path(os.environ.get("MARGIN_DATA", "")).resolve()
    names = ("berkeley", "mmlu-pro", "gastro")
    if not all((folder / name).is_dir() for name in names):
        pytest.skip("MARGIN_DATA does not hold the datasets")
    return folder


@pytest.fixture(scope="session")
def margin(tmp_path_factory):
    """Run the command line in its own process, as a user does."""
    cache = tmp_path_factory.mktemp("compiled")

    def run(*args):
        return subprocess.run(
            [sys.executable, "-m", "margin_jax.cli", *map(str, args)],
            capture_output=True,
            text=True,
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)},
        )

    return run
