"""Timing and reporting for the benchmarks."""

import os
import platform
import subprocess
import sys
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np
from tabulate import tabulate

from foamjax.algebra.layout import Layout, fastest_precision
from foamjax.algebra.packing import Operand
from foamjax.algebra.planar import Planar
from foamjax.api.batching import partition_queries
from foamjax.support.lanes import in_lanes

ON_CPU = jax.default_backend() == "cpu"


def timed(function):
    start = time.perf_counter()
    value = jax.block_until_ready(function())
    return time.perf_counter() - start, value


def race(contenders, rounds=3):
    """Each contender's first time, its best later time and its value. Rounds are interleaved."""
    first = {name: timed(function) for name, function in contenders.items()}
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(rounds):
        for name, function in contenders.items():
            best[name] = min(best[name], timed(function)[0])
    return {name: (first[name][0], best[name], first[name][1]) for name in contenders}


def accuracy(found, truth):
    return float((np.asarray(found) == np.asarray(truth)).all(-1).mean())


def products_alone(codebooks, batch, steps, real_scores):
    """A function that runs only the matrix products of `steps` sweeps, as foamjax lays them out
    and shares them between cores."""
    lanes, width = partition_queries([len(book) for book in codebooks], batch, batch)
    layout = Layout(fastest_precision())
    operands = [Operand.pack(Planar.of(book), layout, not real_scores) for book in codebooks]
    start = Planar.of(jnp.resize(codebooks[0], (width, codebooks[0].shape[1])))

    @jax.jit
    def run(operands, u):
        def sweep(_, u):
            for x in operands:
                h = x.recombine(x.real_score(u) if real_scores else x.score(u))
                u = h.map(lambda plane: jnp.clip(plane, -1, 1))
            return u

        return jax.lax.fori_loop(0, steps, sweep, u)

    lane = lambda *_: jax.block_until_ready(run(operands, start))
    return lambda: in_lanes(lane, range(lanes), lanes)


def report(title, rows):
    device = jax.devices()[0].device_kind
    print(f"\n{title}\njax {jax.__version__}, {device}, {platform.machine()}, ", end="")
    print(f"{fastest_precision()} operands\n")
    print(tabulate(rows, "keys", "github", floatfmt=".4g"), flush=True)


def in_a_process(arguments, cache):
    """The seconds, peak memory and output of Python run with these arguments."""
    # A child's peak memory starts from its parent's, so a small process stands between.
    between = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-S", "-c", between, sys.executable, *arguments]
    options = {"env": os.environ | {"XDG_CACHE_HOME": cache}, "cwd": cache, "text": True}
    seconds, output = timed(lambda: subprocess.check_output(command, **options))
    *lines, kilobytes = output.splitlines()
    return seconds, int(kilobytes) / 1024, lines


def cold_command(line):
    with tempfile.TemporaryDirectory() as cache:
        seconds, megabytes, lines = in_a_process(["-m", "foamjax", *line.split()], cache)
    return {"s": seconds, "peak MB": megabytes, "output": lines[-1][:50]}


def run_parts(*parts):
    """Runs the parts named on the command line, or all."""
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
