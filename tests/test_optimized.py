"""The tests of the equations, compiled as users' programs are."""

import os
from pathlib import Path

import pytest
from conftest import OPTIMIZED


@pytest.mark.parametrize("name", OPTIMIZED)
def test_with_xlas_optimisations(python, name):
    environment = os.environ | {"FOAMJAX_TEST_OPTIMIZED": "1", "XLA_FLAGS": ""}
    run = python("-m", "pytest", "-n0", "-q", Path(__file__).with_name(name), env=environment)
    assert run.returncode == 0 and " passed" in run.stdout, run.stdout[-8000:]
