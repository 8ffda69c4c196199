"""The library under the caller's JAX settings, default device and file system."""

import contextlib
import contextvars
import dataclasses
import errno
import inspect
import json
import os
import pickle
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import foamjax as fj
from foamjax.algebra.layout import choose_precision
from foamjax.dynamics.presets import PRESETS
from foamjax.support import compiling, device
from foamjax.support.lanes import in_lanes
from foamjax.support.promotion import use_standard_promotion
from foamjax.sweeps.devices import across_devices, as_devices
from foamjax.sweeps.store import Store

WITHOUT_JAX_ARITHMETIC = """
    Capacity CostEstimate Decomposition Diagnostics Factorization Load Named Problem ProblemShape
    Regime Result Status Subset Sweep Tuning load plot positive read_gset use_compilation_cache
    vouch
"""
SMALL_SWEEP = {"dim": 32, "size": 4, "trials": 4, "max_steps": 2, "devices": 1}
needs_devices = pytest.mark.skipif(jax.local_device_count() < 4, reason="needs four devices")


@contextlib.contextmanager
def set_strict_promotion():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


def set_mesh():
    return jax.set_mesh(jax.make_mesh((jax.local_device_count(),), ("x",)))


def is_wrapped(member):
    for attribute in ("fget", "func", "__func__"):
        member = getattr(member, attribute, member)
    if not inspect.isfunction(member):
        return True
    code = use_standard_promotion(len).__code__
    return inspect.unwrap(member, stop=lambda each: each.__code__ is code).__code__ is code


def test_every_public_function_and_method_enters_the_standard_modes():
    missing = set()
    for name in set(fj.__all__) - set(WITHOUT_JAX_ARITHMETIC.split()):
        public = getattr(fj, name)
        assert pickle.loads(pickle.dumps(public)) is public
        members = {name: public}
        for cls in getattr(public, "__mro__", ()):
            if cls.__module__.startswith("foamjax"):
                own = [each for each in vars(cls) if each[0] != "_" or each == "__call__"]
                members |= {f"{cls.__name__}.{each}": vars(cls)[each] for each in own}
        missing |= {label for label, member in members.items() if not is_wrapped(member)}
    assert not missing, "These need @use_standard_promotion."
    assert all(getattr(fj, name) is preset for name, preset in PRESETS.items())


def test_global_modes_are_overridden_and_restored_after_an_error():
    @use_standard_promotion
    def add(size):
        return jnp.ones((2, 3), int) + jnp.ones(size)

    jax.config.update("jax_numpy_rank_promotion", "raise")
    jax.config.update("jax_numpy_dtype_promotion", "strict")
    try:
        assert add(3).tolist() == [[2, 2, 2]] * 2
        with pytest.raises(ValueError, match="Incompatible shapes"):
            add(4)
        assert jax.numpy_rank_promotion.value == "raise"
        assert jax.numpy_dtype_promotion.value == "strict"
    finally:
        jax.config.update("jax_numpy_rank_promotion", "allow")
        jax.config.update("jax_numpy_dtype_promotion", "standard")


def run_factorize():
    problem = fj.random_problem(0, 32, 4, queries=2)
    return fj.factorize(problem.queries, problem.codebooks, model=fj.Exhaustive()).indices


def run_vmap_of_jit():
    problem = fj.random_problem(0, 32, 4, queries=2)
    factorizer = fj.Factorizer(problem.codebooks, model=fj.Exhaustive())
    return jax.vmap(jax.jit(lambda query: factorizer(query).indices))(problem.queries)


def run_gradient():
    problem = fj.random_problem(0, 16, 3)

    def compute_loss(strength):
        terms = [fj.Binding(), fj.InjectionLocking(strength, states=2)]
        model = fj.Network(terms, fj.Oscillate(0.1))
        solution = fj.solve(model, problem.queries, problem.codebooks, max_steps=2)
        return fj.CrossEntropy()(solution, problem.indices)

    return jax.jit(jax.grad(compute_loss))(0.5)


def run_encoders():
    encoder = fj.FractionalPower(0, 32)
    return fj.similarity(fj.bind(encoder([1.0, 2.0]), encoder(1.0)), encoder(3.0))


def run_sweep():
    binding = fj.Binding([0, 1], maps={1: fj.LinearMap(jnp.eye(32))})  # The matrix is on the mesh.
    devices = min(jax.local_device_count(), 2)
    model = fj.Network([binding], fj.Resonate())
    return fj.sweep(model, **SMALL_SWEEP | {"devices": devices}).table["factors_correct"]


@pytest.mark.parametrize(
    "run", [run_factorize, run_vmap_of_jit, run_gradient, run_encoders, run_sweep]
)
def test_results_are_the_same_under_strict_promotion_and_a_mesh(run):
    with set_strict_promotion(), set_mesh():  # First, so that it cannot reuse a trace.
        actual = run()
    np.testing.assert_allclose(actual, run(), rtol=1e-4)


@needs_devices
def test_arrays_that_are_sharded_over_explicit_axes_are_accepted():
    problem, images = fj.random_problem(0, 32, 4, queries=4), np.ones((4, 8, 8, 3))
    encoder, image_encoder = fj.FractionalPower(0, 64), fj.ImageEncoder(0, (8, 8, 3))
    for function, argument, expected in [
        (
            lambda picks: fj.compose(None, problem.codebooks, picks),
            problem.indices,
            problem.queries,
        ),
        (lambda vectors: encoder.decode(vectors, 0, 9), encoder(range(1, 5)), range(1, 5)),
        (lambda vectors: image_encoder.decode(vectors), image_encoder(images), images),
    ]:
        with set_mesh():
            actual = jax.jit(function)(jax.device_put(argument, jax.P("x")))
        np.testing.assert_allclose(actual, expected, atol=1e-2)


def test_worker_threads_have_the_callers_context():
    variable = contextvars.ContextVar("variable")
    barrier = threading.Barrier(2, timeout=60)

    def read_context():
        with pytest.raises(FloatingPointError):
            jnp.log(np.float32(-1))
        options = jax.config.values
        return options, variable.get(), np.geterr()

    def run(*_):
        barrier.wait()
        return read_context()

    variable.set(1)
    with (
        jax.threefry_partitionable(False),
        jax.default_matmul_precision("highest"),
        jax.debug_nans(),
        set_strict_promotion(),
        np.errstate(all="raise"),
    ):
        assert in_lanes(run, range(4), 2) == [read_context()] * 4


@dataclasses.dataclass(frozen=True)
class MockDevice:
    platform: str = "gpu"
    compute_capability: str = "9.0"
    id: int = 0

    def memory_stats(self):
        return {"bytes_limit": 1000 + self.id}


@pytest.fixture
def gpus(monkeypatch):
    """Makes JAX report two GPUs as its default devices, beside the real CPU devices."""
    devices = {"gpu": [MockDevice(id=0), MockDevice(id=1)], "cpu": jax.devices("cpu")}
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda backend="gpu": devices[backend])
    return devices["gpu"]


def test_the_default_device_selects_the_profile_memory_and_devices(gpus):
    def get_choices():
        return device.profile(), device.device_memory(), as_devices(None), device.lane_devices()

    cpus, all_gpus = jax.devices("cpu"), (device.ACCELERATOR, 1000, tuple(gpus), gpus)
    assert get_choices() == all_gpus
    for default, expected in [
        ("gpu", all_gpus),
        (gpus[1], (device.ACCELERATOR, 1001, (gpus[1],), ())),
        ("cpu", (device.CPU, device.host_memory(), tuple(cpus), ())),
        (cpus[-1], (device.CPU, device.host_memory(), (cpus[-1],), ())),
    ]:
        with jax.default_device(default):
            assert get_choices() == expected
    with jax.default_device(gpus[1]):
        assert as_devices(1) == (gpus[1],) and as_devices(2) == (gpus[1], gpus[0])
    with pytest.raises(ValueError, match="local gpu devices.*jax.default_device"):
        as_devices(cpus)


def test_compiler_options_follow_the_default_device(gpus, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "")
    get_options = lambda function, **options: options  # noqa: E731
    assert compiling.jit_with_options(len, True, get_options) == {}
    with jax.default_device("cpu"):
        assert "compiler_options" in compiling.jit_with_options(len, True, get_options)


@needs_devices
@pytest.mark.parametrize(("devices", "expected"), [(None, {2}), (2, {0, 2})])
def test_work_runs_on_the_default_device(devices, expected):
    with jax.default_device(jax.devices()[2]):
        rows = across_devices(jnp.add, as_devices(devices), 1, np.arange(2))
    assert rows.tolist() == [1, 2] and {each.id for each in rows.devices()} == expected


@pytest.mark.parametrize(
    ("platform", "capabilities", "expected"),
    [
        ("gpu", ["6.0", "7.0", "7.5", "gfx906", "gfx90c", "gfx1030", ""], "full"),
        ("gpu", ["8.0", "8.6", "10.0", "12.0"], "bfloat16"),
        ("gpu", ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"], "bfloat16"),
        ("tpu", [""], "bfloat16"),
        ("METAL", [""], "full"),
    ],
)
def test_bfloat16_is_the_default_only_where_it_is_native(platform, capabilities, expected):
    for capability in capabilities:
        with jax.default_device(MockDevice(platform, capability)):
            assert choose_precision(None) == expected, capability


def claim_store(directory):
    return Store(directory).claim({"seed": 0}, {}, lambda _: {}, {})


def make_flock_fail(monkeypatch, error_number):
    def fail(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr("fcntl.flock", fail)


@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.EOPNOTSUPP, 524])
def test_a_store_without_flock_has_one_writer(tmp_path, monkeypatch, error_number):
    message = "Another sweep is writing.*delete .*_soft_lock"
    make_flock_fail(monkeypatch, error_number)
    with claim_store(tmp_path):
        with pytest.raises(ValueError, match=message), claim_store(tmp_path):
            pass
        monkeypatch.undo()  # This writer's host has flock.
        with pytest.raises(ValueError, match=message), claim_store(tmp_path):
            pass
    make_flock_fail(monkeypatch, error_number)
    assert len(fj.sweep("Resonator", **SMALL_SWEEP, out=tmp_path).table) == 4
    assert not (tmp_path / "_soft_lock").exists()


def test_other_errors_of_flock_are_raised(tmp_path, monkeypatch):
    make_flock_fail(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match=os.strerror(errno.EIO)), claim_store(tmp_path):
        pass


def test_a_cached_failed_look_up_does_not_hide_the_manifest(tmp_path, monkeypatch):
    fj.sweep("Resonator", **SMALL_SWEEP, out=tmp_path)
    exists = Path.exists
    monkeypatch.setattr(Path, "exists", lambda p: p.name != "_manifest.json" and exists(p))
    with pytest.raises(ValueError, match="seed is 0"):
        fj.sweep("Resonator", **SMALL_SWEEP, out=tmp_path, seed=1)
    assert json.loads((tmp_path / "_manifest.json").read_text())["seed"] == 0


def test_a_sweep_waits_for_a_manifest_until_the_timeout(tmp_path, monkeypatch):
    listings, iterdir = [], Path.iterdir

    def list_with_delay(directory):
        paths = list(iterdir(directory))
        listings.extend(path for path in paths if path.name == "_manifest.json")
        return [path for path in paths if path.name != "_manifest.json" or len(listings) > 3]

    monkeypatch.setattr(Path, "iterdir", list_with_delay)
    assert len(fj.sweep("Resonator", **SMALL_SWEEP, out=tmp_path / "slow").table) == 4
    listings.clear()
    monkeypatch.setattr("foamjax.sweeps.job._SECONDS_TO_APPEAR", 0)
    with pytest.raises(ValueError, match="Every process must see the same folder"):
        fj.sweep("Resonator", **SMALL_SWEEP, out=tmp_path / "missing")
