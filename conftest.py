"""Set-up shared by the tests and the package's doctests."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprml as jp

# A test of float32 turns this off for itself, with `jax.enable_x64(False)`.
jax.config.update("jax_enable_x64", True)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of reference data sets (NIST, PRML, ESL)."""
    folder = os.environ.get("JAXPRML_DATA")
    if not folder:
        pytest.skip("set JAXPRML_DATA to the folder of reference data sets")
    if not Path(folder).is_dir():
        pytest.fail(f"JAXPRML_DATA is {folder!r}, which is not a folder")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(jp=jp, jax=jax, jnp=jnp, np=np)


@pytest.fixture(scope="module", autouse=True)
def _release_compiled_programs():
    """Each compiled program holds memory maps, and a process may have only so many."""
    yield
    jax.clear_caches()
