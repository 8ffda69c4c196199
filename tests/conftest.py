import gc
import os
import subprocess
import sys
import tempfile

import jax
import platformdirs
import pytest
from hypothesis import settings
from shapes import check_shapes

import foamjax as fj

# Test problems are tiny, so compiling is what takes the time, and XLA's optimisations are off.
# They can change results, so test_optimized.py runs these files in a process that has them on.
OPTIMIZED = ["test_algebra.py", "test_equations.py"]
FAST_COMPILE_FLAGS = (
    " --xla_backend_optimization_level=0"
    " --xla_llvm_disable_expensive_passes=true --xla_cpu_parallel_codegen_split_count=1"
    " --xla_backend_extra_options=xla_cpu_disable_tiled_emitter,xla_cpu_disable_loop_unrolling"
)
if not os.environ.get("FOAMJAX_TEST_OPTIMIZED"):
    collect_ignore = OPTIMIZED
    # Workers inherit XLA_FLAGS, and repeating a flag would change their compilation cache keys.
    if FAST_COMPILE_FLAGS not in os.environ.get("XLA_FLAGS", ""):
        os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + FAST_COMPILE_FLAGS
else:
    check_shapes()
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
COMPILATION_CACHE = platformdirs.user_cache_path("foamjax-tests")
os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp()
os.environ["MPLBACKEND"] = "agg"
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(100_000, 50, 1000)  # Tracing makes many objects, and few cycles.
settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the long examples")


def pytest_configure(config):
    """Shares a persistent compilation cache among workers, subprocesses and later runs.

    It is in the user's cache directory, which all clones share. Only the first process evicts
    entries; the others inherit the environment variables.
    """
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    directory = fj.use_compilation_cache(COMPILATION_CACHE)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


def pytest_collection_modifyitems(config, items):
    """Deselects the long examples, which are marked `slow`, unless --all is passed."""
    if not config.getoption("--all"):
        deselected = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=deselected)
        items[:] = [item for item in items if item not in deselected]


@pytest.fixture(autouse=True, scope="module")
def forget_programs():
    """Each compiled program takes memory maps, and XLA crashes at Linux's limit of 65,530."""
    yield
    jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def compilations():
    """The names of the programs that JAX compiles or loads from the persistent cache."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def python():
    """Runs Python in a process of its own."""

    def run(*arguments, **options):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)

    return run
