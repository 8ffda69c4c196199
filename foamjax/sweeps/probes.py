"""Probes: a few numbers that stand for what users' own code does.

A store or a checkpoint keeps them, and resumes only if the code still gives them. They are random
projections rather than a hash, so that another processor's rounding does not matter.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ..algebra.codebook import CodebookSet
from ..algebra.layout import Layout
from ..algebra.planar import Planar
from ..api.solve import solve
from ..dynamics.circuit import State
from ..dynamics.network import Network
from ..files.structure import holds_users_code
from ..problems.instances import Drawn
from ..solvers.models import as_solver
from ..support.arrays import any_complex, as_inexact, as_key
from ..support.named import Named, pytree
from .grid import Generator, Point, Shape
from .parameters import parameters

Probe = list[float]
PROBLEM = "the problem"
_PROJECTIONS = 4
_TOLERANCE = 1e-4
_MOST_READ = 2**21
_QUERIES, _MOST_DRAWS = 32, 8
_TIMES = 128
NUDGE = 0.37
"""A value in every parameter's domain that is special in none."""


def probe_of(outputs: Any) -> Probe:
    """Each array's size and length, and its projections at unit length."""
    numbers = []
    for leaf in jax.tree.leaves(outputs):
        flat = np.ravel(leaf)
        values = flat[:: len(flat) // _MOST_READ | 1].astype(complex).view(float)
        values = np.nan_to_num(values, nan=0.5, posinf=1.5, neginf=-1.5)
        length = np.linalg.norm(values) or 1
        stream = np.random.RandomState(0)  # NumPy keeps this generator's stream for ever.
        along = [stream.uniform(-2, 2, len(values)) @ values for _ in range(_PROJECTIONS)]
        numbers += [len(flat), np.log(length), *(np.array(along) / length)]
    return [round(float(number), 6) for number in numbers]


def conflicts(stored: Mapping[str, Probe], new: Mapping[str, Probe]) -> Iterator[str]:
    for name in stored.keys() & new.keys():
        if len(stored[name]) != len(new[name]) or not np.allclose(
            stored[name], new[name], 0, _TOLERANCE
        ):
            yield (
                f"{name} gives other results here than it did there, so its code, or a setting or "
                "file that it reads, has changed, or it draws random numbers without its key"
            )


def draw_for_probe(problem: Generator, shape: Shape, queries: int, seed: int = 0) -> Drawn:
    return Drawn.of(problem(as_key(seed), *shape, queries=queries), queries)


def probe_problem(problem: Generator, shape: Shape, queries: int) -> Probe:
    """Of the problems drawn from fixed keys."""
    probe = []
    for seed in range(min(-(-_QUERIES // queries), _MOST_DRAWS)):
        drawn = draw_for_probe(problem, shape, queries, seed)
        words = [(each.vectors, each.templates) for each in drawn.books]
        probe += probe_of((drawn.queries, words, drawn.truth, drawn.starts))
    return probe


@pytree
class Trial:
    """A problem's first query, its codebooks, and starts that no change of defaults can alter."""

    query: Named[Array]
    codebooks: CodebookSet
    starts: tuple[Array, ...]

    @staticmethod
    def of(drawn: Drawn) -> "Trial":
        books, stream = drawn.books, np.random.RandomState(0)
        mixes = (stream.standard_normal((len(book), 1)) * book.vectors for book in books)
        return Trial(
            drawn.queries.map(lambda rows: rows[0]),
            CodebookSet.of(books, lambda array: as_inexact(array, "codebooks")),
            tuple(as_inexact(mix.sum(0), "start") for mix in mixes),
        )

    def step(self, network: Network, number: Int[Array, ""]) -> State:
        """The step of that number, as it is read out, if the trial were then at the starts."""
        circuit = network.wire(self.codebooks, any_complex(self.query), Layout())
        circuit = circuit.on_chip(network.chip_key(as_key(0)))
        queries: Any = Named(self.query.names, tuple(map(Planar.of, self.query)))
        starts = dict(enumerate(map(Planar.of, self.starts)))
        state = network.begin(circuit, queries, as_key(0), starts)
        state = dataclasses.replace(
            state, t=network.dynamics.time_at(circuit, number), steps=number
        )
        later = network.step(circuit, queries, network.begun(circuit, queries, state, state.key))[0]
        return dataclasses.replace(later, values=circuit.readouts(later.values))

    def composed(self, network: Network) -> list[Planar]:
        composition = network.composition(self.codebooks.names, self.codebooks.dims)
        return list(composition.compose(list(map(Planar.of, self.starts))).values())


def probe_networks(networks: Sequence[Network], drawn: Drawn, steps: int) -> Probe:
    """Of single steps from one state, at times all through a trial, and of what each composes. A
    whole trial would not do, since chaos turns rounding into any outcome."""

    @eqx.filter_jit  # Anew for each probe, or a cached program would answer for edited code.
    def outputs(network: Network, trial: Trial, numbers: Any) -> Any:
        # A step that is rejected would show nothing.
        network = network.with_whole_steps()
        each_step = jax.lax.map(lambda number: trial.step(network, number).values, numbers)
        return each_step, trial.composed(network)

    numbers = np.unique(np.linspace(0, steps, _TIMES).round().astype(np.int32))
    return probe_of([outputs(network, Trial.of(drawn), numbers) for network in networks])


def probe_loss(loss: Any, record: Any, network: Network, drawn: Drawn, steps: int) -> Probe:
    """Of the loss after one step, which is made to look like the first and the last of a trial."""
    starts = Trial.of(drawn).starts
    first = solve(network, drawn.trial(0)[0], drawn.books, 0, 1, start=starts, record=record)
    recording = jax.tree.map(lambda rows: rows[np.arange(steps + 1) % 2], first.recording)
    late = dataclasses.replace(first.state, t=steps * first.t, steps=steps * first.steps)
    solutions = (
        dataclasses.replace(first, state=s, recording=recording) for s in (first.state, late)
    )
    values = [loss(solution, jnp.asarray(drawn.truth[0])) for solution in solutions]
    return np.arcsinh(np.nan_to_num(np.array(values, float))).tolist()


def probe_sweep(
    points: Sequence[Point], queries: int, steps: int, stored: Mapping[str, Any]
) -> dict[str, Any]:
    """Probes of users' code in a sweep, each with the place where it was taken.

    Those that are `stored` are taken at the same places again. A generator is probed at every
    place on the grid, and at one stored place, so that a grid with no point in common is checked.
    """
    probes = {}

    def place_of(point: Point) -> dict[str, Any]:
        return {"shape": list(point.shape), "values": point.problem_values}

    def posed_at(point: Point, place: Mapping[str, Any]) -> tuple[Generator, Shape, int]:
        dim, size, factors = place["shape"]
        there = dataclasses.replace(
            point, dim=dim, size=size, factors=factors, problem_values=place["values"]
        )
        return there.generator, there.shape, queries

    if holds_users_code(points[0].unbound):
        earlier = [probe for name, probe in stored.items() if name.startswith(PROBLEM)]
        for place in (*earlier[:1], *map(place_of, points)):
            coordinates = dict(zip(("dim", "size", "factors"), place["shape"])) | place["values"]
            name = f"{PROBLEM} at {', '.join(f'{k}={v}' for k, v in coordinates.items())}"
            if name not in probes:
                probes[name] = place | {"numbers": probe_problem(*posed_at(points[0], place))}
    for point in points:
        name, network = f"model {point.recipe[0]}", as_solver(point.recipe[1]).network
        if name not in probes and network is not None and holds_users_code(network):
            place = stored.get(name, place_of(point))
            # A swept leaf may be given as 0, and switch the code off.
            swept = point.values.keys() - point.problem_values.keys()
            nudged = network
            for parameter in parameters(network):
                if any(map(parameter.is_called, swept)):
                    value = jnp.full_like(jnp.asarray(parameter.of(network)), NUDGE)
                    nudged = parameter.set_in(nudged, value)
            numbers = probe_networks(
                [network, nudged], draw_for_probe(*posed_at(point, place)), steps
            )
            probes[name] = place | {"numbers": numbers}
    return probes
