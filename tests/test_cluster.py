"""Sweeps as a scheduler runs them: in real processes that differ, fail and are told to stop."""

import os
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pandas as pd
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import foamjax as fj
from foamjax.solvers import loop
from foamjax.support import device
from foamjax.sweeps.slurm import own_gpus

SIZES, TRIALS = [40, 41], 3000
COMMAND = "-m foamjax sweep --dim 32 --size 40,41 --trials 3000 --max-steps 8 --import node"
COMMAND += " --queries-per-codebook 50"
NODE = """
import os, pathlib, time
from foamjax.sweeps import sizing, trials

if "MEMORY" in os.environ:
    sizing.device_memory = lambda: int(os.environ["MEMORY"])
run, calls = trials.Runner.run, []

def logged(self, blocks):
    if len(calls) >= int(os.environ.get("FAIL_AFTER", 10**9)):
        raise OSError("the node's disk is gone")
    outcomes = run(self, blocks)
    calls.append(blocks)
    with open(os.environ["LOG"], "a") as log:
        print(len(blocks), file=log)
    time.sleep(float(os.environ.get("PAUSE", 0)))
    return outcomes

trials.Runner.run = logged
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def unbroken():
    options = {"trials": TRIALS, "queries_per_codebook": 50, "max_steps": 8, "devices": 1}
    return fj.sweep("FOAM", 32, SIZES, **options).table


@pytest.fixture
def start(tmp_path):
    """Starts a job with a process for each set of environment variables."""
    (tmp_path / "node.py").write_text(NODE)
    started = []

    def job(*nodes):
        port = find_free_port()
        for rank, own in enumerate(nodes):
            env = os.environ | {"JAX_PLATFORMS": "cpu", "LOG": f"log{rank}"} | own
            env.pop("JAX_COMPILATION_CACHE_DIR", None)  # The command must set up its own cache.
            place = f"--coordinator 127.0.0.1:{port} --processes {len(nodes)} --process-id {rank}"
            if rank == 0:  # It finds its place as under Slurm.
                slurm = {"JOB_ID": 1, "STEP_NODELIST": "127.0.0.1", "NTASKS": len(nodes)}
                env |= {f"SLURM_{k}": str(v) for k, v in slurm.items()}
                env |= {
                    "SLURM_PROCID": "0",
                    "SLURM_LOCALID": "0",
                    "JAX_COORDINATOR_PORT": str(port),
                }
                place = ""
            line = f"{COMMAND} --out store" + f" --distributed {place}" * (len(nodes) > 1)
            pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
            command = [sys.executable, *line.split()]
            started.append(subprocess.Popen(command, env=env, cwd=tmp_path, **pipes))
        return started[-len(nodes) :]

    yield job
    for process in started:
        process.kill()
        process.communicate()


def endings(processes):
    errors = [process.communicate(timeout=200)[1].strip() for process in processes]
    return [process.returncode for process in processes], errors


def wait_for(processes, found):
    while not found():
        assert all(process.poll() is None for process in processes), endings(processes)
        time.sleep(0.005)


def test_a_job_survives_a_failure_sigterm_a_kill_and_unequal_nodes(tmp_path, start, unbroken):
    slow = {"MEMORY": str(2**22), "PAUSE": "0.4"}
    stored = lambda: len(pd.read_parquet(tmp_path / "store"))  # noqa: E731
    parts = lambda: len(list(tmp_path.glob("store/*.parquet")))  # noqa: E731
    widths = lambda rank: np.loadtxt(tmp_path / f"log{rank}", int, ndmin=1)  # noqa: E731
    finished = lambda: 50 * sum(np.loadtxt(log).sum() for log in tmp_path.glob("log*"))  # noqa: E731

    codes, errors = endings(start(slow, slow | {"FAIL_AFTER": "1"}))
    cause = "the node's disk is gone"
    assert codes == [2, 2]
    assert errors == [f"foamjax: Process 1 failed: {cause}", f"foamjax: {cause}"]
    assert 0 < stored() == finished()

    before, job = finished(), start(slow, slow)
    wait_for(job, lambda: finished() > before)
    job[1].send_signal(signal.SIGTERM)
    assert endings(job) == ([143] * 2, ["foamjax: stopped; the same command resumes"] * 2)
    assert before < stored() == finished()

    before, job = parts(), start(slow)
    wait_for(job, lambda: parts() > before)
    job[0].kill()
    assert endings(job)[0] == [-signal.SIGKILL] and stored() < len(unbroken) / 2

    for log in tmp_path.glob("log*"):
        log.unlink()
    assert endings(start(slow, {})) == ([0, 0], ["", ""])
    assert widths(0).max() < widths(1).max() and widths(0).sum() < widths(1).sum()
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "store"), unbroken)


SECOND_OF_TWO = {"LOCALID": 1, "STEP_TASKS_PER_NODE": "2"}


@pytest.mark.parametrize(
    ("visible", "slurm", "expected"),
    [
        ("0,1,2,3", {"LOCALID": 2, "STEP_TASKS_PER_NODE": "4(x2)"}, [2]),
        ("0,1,2,3", {"LOCALID": 0, "STEP_TASKS_PER_NODE": "1(x2)"}, [0, 1, 2, 3]),
        ("0,1,2,3", {"LOCALID": 1, "STEP_TASKS_PER_NODE": "4(x2),2", "NODEID": 2}, [1, 3]),
        ("2", {"LOCALID": 2, "STEP_TASKS_PER_NODE": "4"}, [0]),
        ("2,3", {"LOCALID": 1, "STEP_TASKS_PER_NODE": "2", "GPUS_PER_TASK": 2}, [0, 1]),
        ("2,3", {"LOCALID": 1, "STEP_TASKS_PER_NODE": "2", "GPUS_PER_TASK": "a100:2"}, [0, 1]),
        ("2,3", {"LOCALID": 1, "STEP_TASKS_PER_NODE": "2", "GPU_BIND": "per_task:2"}, [0, 1]),
        ("2,3", SECOND_OF_TWO | {"TRES_PER_TASK": "cpu=8,gres/gpu:a100=2"}, [0, 1]),
        ("0,1,2,3", SECOND_OF_TWO | {"GPUS_PER_TASK": 2, "GPU_BIND": "none"}, [1, 3]),
        ("0,1", SECOND_OF_TWO | {"TRES_PER_TASK": "gres/gpu:1,cpu:8"}, [1]),
        ("", {"LOCALID": 0}, None),
        ("0,1", {}, None),
    ],
)
def test_slurm_tasks_share_their_nodes_gpus(monkeypatch, visible, slurm, expected):
    variables = {f"SLURM_{name}": str(value) for name, value in slurm.items()}
    monkeypatch.setattr(os, "environ", variables | {"CUDA_VISIBLE_DEVICES": visible})
    assert own_gpus() == expected


@pytest.mark.parametrize("visible", ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"])
@pytest.mark.parametrize(
    ("rank", "size"),
    [
        ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ],
)
def test_mpi_tasks_in_a_slurm_job_share_their_nodes_gpus(monkeypatch, visible, rank, size):
    variables = {"SLURM_LOCALID": "0", "SLURM_GPUS_PER_TASK": "4", visible: "0,1,2,3", size: "2"}
    monkeypatch.setattr(os, "environ", variables)
    for local_rank, expected in enumerate([[0, 2], [1, 3]]):
        variables[rank] = str(local_rank)
        assert own_gpus() == expected
    variables["JAX_LOCAL_DEVICE_IDS"] = "3"
    assert own_gpus() is None


OWN_INITIALIZE = """
import itertools, os, signal, sys, time
import jax
from jax.experimental.multihost_utils import reached_preemption_sync_point
from foamjax.sweeps.team import as_a_team

jax.distributed.initialize(sys.argv[1], 1, 0, coordinator_bind_address=sys.argv[1])
with as_a_team():
    pass
os.kill(os.getpid(), signal.SIGTERM)
for step in itertools.takewhile(lambda s: not reached_preemption_sync_point(s), range(600)):
    time.sleep(0.05)
print("preempted" if step < 599 else "ignored")
with as_a_team():
    try:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(30)
    finally:
        print("saved")
"""


def test_sigterm_stops_a_sweep_and_otherwise_reaches_jaxs_preemption_handler(python):
    address = f"127.0.0.1:{find_free_port()}"
    process = python("-c", OWN_INITIALIZE, address, env=os.environ | {"JAX_PLATFORMS": "cpu"})
    assert (process.returncode, process.stdout.split()) == (143, ["preempted", "saved"])


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": "5000", "job/step/memory.max": "max"}),
        ("3:cpu:/\n2:memory:/docker/unseen", {"memory/memory.limit_in_bytes": "5000\n"}),
    ],
)
def test_a_cgroups_limit_is_found(tmp_path, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(device.cgroup_limits(tmp_path)) == [5000]


def test_a_recording_past_memory_is_refused():
    problem = fj.random_problem(0, 4096, 3)
    with pytest.raises(ValueError, match="This recording needs .* record_every"):
        fj.solve(fj.FOAM(), problem.queries, problem.codebooks, max_steps=10**9, record="phases")


def test_the_cache_loses_damaged_entries_and_then_old_ones(tmp_path, python):
    program = (
        f"import jax, foamjax as fj; print(fj.use_compilation_cache({str(tmp_path)!r}, 200_000))\n"
        "jax.config.update('jax_persistent_cache_min_compile_time_secs', 0)\n"
        "jax.jit(jax.numpy.sin)(1.0)"
    )
    assert python("-c", program).returncode == 0
    (entry,) = tmp_path.glob("*/jit_sin*-cache")
    whole = len(entry.read_bytes())
    entry.write_bytes(entry.read_bytes()[: whole // 2])
    (tmp_path / "other").mkdir()
    for age in (1, 2):
        (old := tmp_path / f"other/jit_{age}-cache").write_bytes(bytes(150_000))
        os.utime(old, (10 - age, 10 - age))
    again = python("-W", "error", "-c", program)
    assert again.returncode == 0 and "cache" not in again.stderr
    assert len(entry.read_bytes()) > 0.9 * whole
    assert [path.name for path in tmp_path.glob("other/*")] == ["jit_1-cache"]


def test_the_compilations_fixture_counts_persistent_cache_hits(compilations):
    for _ in range(2):  # Each function is new, but the second has the first's cache key.
        jax.jit(lambda x: 3 * x + 1)(1.0)
    assert compilations == ["jit(<lambda>)"] * 2


def test_small_batches_and_budgets_share_programs(compilations):
    problem = fj.random_problem(0, 128, 20, queries=40)
    for count, steps in [(1, 500), (2, 500), (9, 50), (17, 5000), (40, 500)]:
        options = {"model": fj.SparseResonator(), "max_steps": steps}
        result = fj.factorize(np.asarray(problem.queries)[:count], problem.codebooks, **options)
        assert np.array_equal(result.indices, np.asarray(problem.indices)[:count])
    assert 1 <= compilations.count("jit(_run_segment)") <= 2


@pytest.mark.skipif(jax.local_device_count() < 2, reason="needs several devices")
def test_sharded_queries_are_shared_among_accelerators(monkeypatch):
    monkeypatch.setattr(device, "CPU", device.ACCELERATOR)
    used, run = set(), loop.advance_solver

    def watched(*arguments):
        outputs = run(*arguments)
        used.update(outputs[0].is_finished.devices())
        return outputs

    monkeypatch.setattr(loop, "advance_solver", watched)
    problem = fj.random_problem(0, 64, 6, queries=128, kind="bipolar")
    mesh = jax.make_mesh((jax.local_device_count(),), ("rows",))
    queries = jax.device_put(problem.queries, NamedSharding(mesh, PartitionSpec("rows")))
    books = jax.device_put(problem.codebooks, NamedSharding(mesh, PartitionSpec()))
    result = fj.factorize(queries, books, model=fj.Exhaustive())
    assert np.array_equal(result.indices, problem.indices) and len(used) == 2
    sums = fj.decompose(queries, books)
    assert np.array_equal([each.indices[0] for each in sums], problem.indices)
    jax.clear_caches()
