"""One trial, as a pure function for `jit`, `vmap`, `grad` and `pmap`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ..algebra.codebook import (
    Codebook,
    CodebookSet,
    CodebooksLike,
    as_codebooks,
    check_one_dimension,
)
from ..algebra.layout import Layout, Precision, choose_precision
from ..algebra.operations import standardize
from ..algebra.planar import Planar, total
from ..dynamics.circuit import CLOCK_ERROR, Circuit, Queries, State
from ..dynamics.composition import Composition
from ..dynamics.module import PhasorModule
from ..dynamics.network import Network
from ..solvers.base import AbstractSolver
from ..solvers.merge import Factors
from ..solvers.models import Model, as_solver
from ..solvers.preprocessing import Preprocessing
from ..solvers.verifiable import get_verifiable_composition
from ..support.aliases import QueryLike, Starts
from ..support.arrays import any_complex, as_inexact, as_key, is_traced, whole_number
from ..support.compiling import limit_compiled_programs
from ..support.device import check_memory
from ..support.hyper import POSITIVE, Scalar, as_pytree, one_of
from ..support.loops import cond, scan_with_checkpoints, select
from ..support.named import Name, Named
from ..support.promotion import use_standard_promotion
from ..support.sharding import accept_sharded
from .queries import convert_starts, reject_angles
from .solution import Recording, Snapshot, Solution
from .traced import search_traced

DEFAULT_STEPS = 100
STEPS_TO_REACH = tuple(DEFAULT_STEPS * 4**n for n in range(6))
_SCALE_RANGE = 8.0
_START_RANGE = 1e6
"""A start's scale does not matter, until its squares vanish or overflow."""


@use_standard_promotion
def solve(
    model: Model,
    query: QueryLike | Callable[..., ArrayLike] | None,
    codebooks: CodebooksLike | None,
    key: PRNGKeyArray | int | None = None,
    max_steps: int | None = None,
    *,
    start: Solution | Starts | None = None,
    until: ArrayLike | None = None,
    record: Recording | None = None,
    record_every: int = 1,
    precision: Precision = "full",
) -> Solution:
    """Runs one trial of a model's equations, with no restarts and no verification.

    Args:
        model: a preset or a `Network`. `Exhaustive()` and `MeetInTheMiddle()` end on the codewords
            that they find.
        query: a `[D]` vector or a function of time that gives one, a mapping of several, or None
            for a network without a `Binding`. It is used at the scale given, except that a lone
            vector over 8 times longer or shorter than its binding's products is scaled to one.
        codebooks: a sequence, a mapping from names, or an `[R, m, D]` array. None gives oscillators
            with no memory, a module for each vector in `start`.
        key: for noise and random starts, and for the chip unless the model is `on_chip`.
        max_steps: how many steps to take, 100 by default. Only `until` or a stop at a fixed point
            takes fewer.
        start: an earlier `Solution` to continue, with its time and noise; or starting vectors, as a
            sequence for all modules or a mapping for some. Convert angles with `from_phases`.
        until: a time at which to stop. Without `max_steps`, it is reached however many it takes.
        record: `"phases"`, `"vectors"`, `"overlaps"`, `"t"`, a function of a `Snapshot`, or a tuple
            or dict of those. `Solution.recording` holds the start and then each step.
        record_every: how many steps lie between recordings.
        precision: `"bfloat16"` rounds the operands of the matrix products.

    Returns:
        The last state, its nearest codewords as `indices`, and any recording.

    Raises:
        ValueError: if shapes do not match, or the recording would not fit in memory.

    Examples:
        >>> problem = fj.random_problem(0, dim=128, size=8)
        >>> solution = fj.solve(fj.FOAM(), problem.queries, problem.codebooks)
        >>> bool((solution.indices == problem.indices).all())
        True
    """
    limit_compiled_programs()
    solver = as_solver(model)
    steps = DEFAULT_STEPS if max_steps is None else whole_number(max_steps, "max_steps", 0)
    record_every = whole_number(record_every, "record_every")
    if steps % record_every:
        raise ValueError(f"record_every, {record_every}, must divide max_steps, {steps}.")
    queries = _convert_queries(query)
    checked = as_codebooks(_make_placeholder_codebooks(start) if codebooks is None else codebooks)
    distinct = CodebookSet.of(checked, lambda array: as_inexact(array, "codebooks"))
    if solver.network is None or solver.network.composition(distinct.names, distinct.dims).is_plain:
        check_one_dimension(checked, _get_query_example(queries.values[0]).shape if queries else ())
    if not solver.has_dynamics and (
        not queries or any(map(callable, queries)) or record is not None
    ):
        raise ValueError(f"{model.name} takes one fixed query, and has no steps to record.")
    starts = _convert_start(start, checked)
    is_oscillator = solver.network is not None and solver.network.dynamics.has_phases
    if codebooks is None and is_oscillator and not isinstance(start, Solution):
        for index, vector in convert_starts(start, checked).items():
            reject_angles(vector, checked.names[index])
    run = functools.partial(
        run_trial,
        solver,
        queries,
        distinct,
        as_key(key),
        starts,
        None if until is None else POSITIVE.check(until, "until"),
        jax.tree.map(_validate_recorder, record, is_leaf=callable),
        record_every=record_every,
        layout=Layout(choose_precision(precision)),
    )
    return run(steps) if until is None or max_steps is not None else _solve_until(run, until)


def _solve_until(run: Callable[[int], Solution], until: Any) -> Solution:
    """The first of ever longer runs that has enough steps."""
    for steps in STEPS_TO_REACH:
        solution = run(steps)
        if is_traced(solution.t):
            raise ValueError("Under jit, vmap or grad, until needs max_steps too, as a bound.")
        if not solution.cut_short:
            return solution
    raise ValueError(f"until={until} takes over {STEPS_TO_REACH[-1]:,} steps. Pass max_steps.")


def _convert_queries(query: Any) -> Named[Any]:
    given = {} if query is None else query if isinstance(query, Mapping) else {0: query}
    values = []
    for name, value in given.items():
        label = f"query[{name!r}]" if query is given else "query"
        value = as_pytree(value, label) if callable(value) else as_inexact(value, label)
        shape = _get_query_example(value).shape
        if len(shape) != 1:
            raise ValueError(
                f"{label} must be one vector, not shape {shape}. For a batch, use factorize, "
                "or jax.vmap over solve."
            )
        values.append(value)
    return Named(tuple(given), tuple(values))


def _make_placeholder_codebooks(start: Any) -> dict[Name, Any]:
    """A one-word codebook for each module that `start` holds."""
    if start is None:
        raise ValueError("codebooks must be given, unless start holds a vector for each module.")
    start = start.vectors if isinstance(start, Solution) else start
    entries = start.items() if isinstance(start, Mapping | Named) else enumerate(start)
    return {name: np.ones((1, *np.shape(vector)[-1:])) for name, vector in entries}


def _get_query_example(query: Any) -> Any:
    return jax.eval_shape(lambda t: query(t), 0.0) if callable(query) else query


def _convert_start(start: Any, checked: Named[Codebook]) -> State | dict[int, Array]:
    if isinstance(start, Solution):
        shapes, expected = (
            [v.re.shape for v in start.state.values],
            [(book.dim,) for book in checked],
        )
        if shapes != expected:
            raise ValueError(f"start holds states {shapes}, but the codebooks need {expected}.")
        return start.state
    given = {
        module: as_inexact(each, "start") for module, each in convert_starts(start, checked).items()
    }
    if any(vector.ndim > 1 for vector in given.values()):
        raise ValueError("start must hold one vector for a module. For a batch, use factorize.")
    return given


def _validate_recorder(what: Any) -> Any:
    return what if callable(what) else one_of(what, "record", "phases", "vectors", "overlaps", "t")


@eqx.filter_jit
@accept_sharded
def run_trial(
    model: Model,
    raw_queries: Named[Any],
    codebooks: CodebookSet,
    key: PRNGKeyArray,
    start: State | dict[int, Array],
    until: Scalar | None,
    record: Any,
    steps: int,
    record_every: int,
    layout: Layout,
    chip: PRNGKeyArray | None = None,
) -> Solution:
    queries: Any = Named(
        raw_queries.names, tuple(q if callable(q) else Planar.of(q) for q in raw_queries)
    )
    fixed = [query for query in raw_queries if not callable(query)]
    usable = jnp.array([True, *(jnp.isfinite(q).all() & jnp.any(q != 0) for q in fixed)]).all()

    def make_solution(state: State, circuit: Circuit, recording: Any = None) -> Solution:
        cut_short = ~state.settled & (until is not None and state.t < until * (1 - CLOCK_ERROR))
        return Solution(state, Snapshot(state, circuit).overlaps, recording, usable, cut_short)

    solver = as_solver(model)
    if not solver.has_dynamics or solver.network is None:
        known = {} if isinstance(start, State) else start
        return make_solution(*_solve_by_search(solver, raw_queries, known, codebooks, key, steps))
    model = solver.network
    given = [v.array() for v in start.values] if isinstance(start, State) else start.values()
    is_complex = any_complex((*map(_get_query_example, raw_queries), *given))
    own_key = start.key if isinstance(start, State) else key
    chip = model.chip_key(own_key if chip is None else chip)
    circuit = model.wire(codebooks, is_complex, layout).on_chip(chip)
    if len(queries) == len(fixed) == 1:
        composition = model.composition(circuit.names, circuit.dims)
        queries = queries.map(lambda query: _rescale_query(query, composition, circuit))
    if isinstance(start, State):
        state = model.resume(circuit, queries, start)
    else:
        vectors = {
            i: _rescale_if_out_of_range(Planar.of(v), 1.0, _START_RANGE) for i, v in start.items()
        }
        state = model.begin(circuit, queries, key, vectors, chip=chip)
    first = state

    def record_state(state: State) -> Any:
        snapshot = Snapshot(state, circuit)
        read = lambda what: what(snapshot) if callable(what) else getattr(snapshot, what)  # noqa: E731
        return jax.tree.map(read, record, is_leaf=callable)

    def segment(state: State) -> tuple[State, Any]:
        state = _run_steps(model, circuit, queries, state, first, record_every, until)
        return state, record_state(state)

    if record is None:
        return make_solution(
            _run_steps(model, circuit, queries, state, first, steps, until), circuit
        )
    frame = sum(
        x.size * x.dtype.itemsize for x in jax.tree.leaves(jax.eval_shape(record_state, state))
    )
    hint = "Use a larger record_every, or record less."
    check_memory(2 * frame * (steps // record_every), "This recording", hint)
    final, later = scan_with_checkpoints(segment, state, steps // record_every)
    recording = jax.tree.map(
        lambda a, b: jnp.concatenate([jnp.asarray(a)[None], b]), record_state(state), later
    )
    return make_solution(final, circuit, recording)


def _rescale_query(query: Planar, composition: Composition, circuit: Circuit) -> Planar:
    """The field grows with the query, so one far off the codewords' scale stalls or explodes."""
    powers = [each.usual_power(circuit.words) for each in composition.explanations]
    return _rescale_if_out_of_range(query, sum(powers), _SCALE_RANGE) if powers else query


def _rescale_if_out_of_range(vector: Planar, power: Any, max_ratio: float) -> Planar:
    """The vector as it is, or at this mean square if its length is more times off than that."""
    ratio = total(lax.stop_gradient(vector).power()) / (len(vector.re) * power)
    is_in_range = (ratio > max_ratio**-2) & (ratio < max_ratio**2)
    return select(is_in_range, vector, standardize(vector) * jnp.sqrt(power))


def _run_steps(
    model: Network,
    circuit: Circuit,
    queries: Queries,
    state: State,
    first: State,
    steps: int,
    until: Scalar | None,
) -> State:
    if steps and model.dynamics.adjoint_mode:
        return model.run(circuit, queries, state, steps, until)

    def step(state: State) -> tuple[State, None]:
        return model.step(circuit, queries, state, until)[0], None

    def is_running(state: State) -> Array:
        return ~state.settled if until is None else ~state.settled & (state.t < until)

    # Under vmap, finished trials step along with the rest. Past their end the equations may not be
    # finite, and 0 · NaN would spoil their gradients, so they repeat their first step instead.
    idle = dataclasses.replace(first, t=jnp.where(is_running(first), first.t, 0))

    @jax.checkpoint  # type: ignore  # Or the branch would save the codebooks at every step.
    def step_unless_done(state: State) -> tuple[State, None]:
        running = is_running(state)
        move = lambda: select(running, step(select(running, state, idle))[0], state)  # noqa: E731
        return cond(eqxi.unvmap_any(running), move, lambda: state), None

    may_stop = until is not None or model.dynamics.may_settle
    return scan_with_checkpoints(step_unless_done if may_stop else step, state, steps)[0]


def _solve_by_search(
    solver: AbstractSolver,
    queries: Named[Array],
    starts: dict[int, Array],
    codebooks: CodebookSet,
    key: PRNGKeyArray,
    steps: int,
) -> tuple[State, Circuit]:
    """A solver with no dynamics leaves each module on the codeword that it finds."""
    circuit = Network([], module=PhasorModule("real")).wire(
        codebooks, True, Layout(), normalize=True
    )
    composition = get_verifiable_composition(solver, codebooks.names, codebooks.dims)
    composition.check_queries(queries.map(len))
    composition.check_given(starts)
    factors = Factors(codebooks.sizes, codebooks.source)
    preprocessing = Preprocessing.build(solver, composition, factors, may_merge=False)
    is_complex, solver = any_complex((queries, starts, codebooks)), preprocessing.solver
    shape = preprocessing.get_shape(
        factors.sizes, is_complex, any_complex(codebooks), max_steps=max(steps, 1)
    )
    prepared = preprocessing.prepare(codebooks, is_complex, Layout())
    prepared.assume_independent()  # Only the indices are returned, and not their status.
    rows = jax.tree.map(lambda x: x[None], (queries, starts))
    columns = search_traced(solver, prepared, shape, rows, key, None)
    values = tuple(each.vectors[i] for each, i in zip(circuit.words, columns["indices"][0]))
    step_count = columns["steps"][0]
    return State(values, None, step_count.astype(float), step_count, key, jnp.array(True)), circuit
