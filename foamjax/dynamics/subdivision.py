"""Divides a default step into as many substeps as the network's terms need.

The default step suits the ideal network, whose rates are about 1. Other terms add rates of their
own. Those are measured at the start of each step, so a user's term need not declare one.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ..algebra.hashing import mix_hash
from ..algebra.planar import TINY, Planar
from ..support.hyper import Scalar
from ..support.loops import differentiable_fori_loop
from .binding import Binding
from .circuit import AbstractPhaseDynamics, Circuit, Queries, Rounding, Scores, State
from .terms import InjectionLocking

MAX_SUBSTEPS = 2**20
_MAX_ADDED_ANGLE = 0.3
"""The radians that the added rates may contribute in one substep."""
_ROUNDING_SLACK = 0.01
"""Keeps the rounding error of a rate of 0 from adding a substep."""
_POWER_ITERATIONS = 4
_PINNING_RATIO = 3
"""Injection locking this many times stronger than all other rates holds each phase at its state."""


def is_ideal(terms: Sequence[Any]) -> bool:
    """Whether the phase equation is that of one plain product, which needs no substeps."""
    acting = [term for term in terms if term.term_role not in ("weights", "readout")]
    return len(acting) <= 1 and all(
        type(term) is Binding and term.strength is None and not (term.maps or term.groups)
        for term in acting
    )


def take_substeps(
    dynamics: AbstractPhaseDynamics,
    take_step: Callable[[AbstractPhaseDynamics, State], tuple[State, Scores]],
    circuit: Circuit,
    queries: Queries,
    state: State,
    until: Scalar | None,
) -> tuple[State, Scores]:
    """One step, as calls of `take_step` with a shorter step size. Past `MAX_SUBSTEPS` it is NaN."""
    dt = dynamics.next_step(circuit, state, until)
    estimate = functools.partial(_estimate_added_rate, dynamics, circuit.at(state), queries, state)
    rate = jax.vmap(estimate)(jnp.stack([state.t, state.t + dt])).max()
    count = 1 + jnp.ceil(dt * rate / _MAX_ADDED_ANGLE - _ROUNDING_SLACK)
    count = jnp.where(dynamics.has_default_step, jax.lax.stop_gradient(count), 1)
    is_valid = count <= MAX_SUBSTEPS
    count = jnp.where(is_valid, count, 1)
    fine = dynamics.with_step_size(dt / jnp.where(is_valid, count, jnp.nan))

    def take_substep(index: Int[Array, ""], current: State) -> tuple[State, Scores]:
        later, scores = take_step(fine, dataclasses.replace(current, substep=index))
        return dataclasses.replace(later, steps=state.steps, substep=None), scores

    last, scores = differentiable_fori_loop(count.astype(jnp.int32), take_substep, state)
    clock = state.after(dt, until)
    rounding = Rounding(clock.rounding.t, last.rounding.phases)
    return dataclasses.replace(last, t=clock.t, steps=clock.steps, rounding=rounding), scores


def _estimate_added_rate(
    dynamics: AbstractPhaseDynamics, circuit: Circuit, queries: Queries, state: State, t: Scalar
) -> Scalar:
    """The fastest rate, in any module, beyond those of the ideal network."""
    field_rate, rates = _estimate_field_rate(circuit, state.values, t), [jnp.zeros(())]
    for index, vector in enumerate(state.values):
        if circuit.module(index).clamped:
            continue
        u = circuit.sum_inputs(index, t, state.values, queries)
        if dynamics.normalize:
            pull, rate = 1.0, jnp.sign(field_rate)
        else:
            pull = 0.0 if u is None else jnp.sqrt(u.power().mean() / vector.power().mean())
            rate = field_rate + max(circuit.factor_counts[index], 1) * jnp.maximum(pull - 1, 0)
        for term in circuit.terms_on(index, "drive"):
            rate += (pull + rate) * (term.gain() - Planar(jnp.ones(()))).modulus().max()
        # Delays and amplitudes change the ideal network's stability, at its own rate.
        rate += sum(jnp.any(term.delay > 0) for term in circuit.terms_on(index, "delay"))
        rate += len(circuit.terms_on(index, "amplitude"))
        if (strength := circuit.diffusion(index, t)) is not None:
            rate += 2 * strength**2
        phase = vector.angle() if state.phases is None else state.phases[index]
        terms = circuit.terms_on(index, "velocity")
        lockings = [term for term in terms if isinstance(term, InjectionLocking)]
        for term in terms:
            if not isinstance(term, InjectionLocking):
                rate += _estimate_velocity_rate(term, t, phase)
        for term in lockings:
            is_pinning = abs(term.strength(t)) > _PINNING_RATIO * (pull + rate)
            is_quasi_static = is_pinning & (dynamics.damps_stiff_terms and len(lockings) == 1)
            rate += jnp.where(is_quasi_static, 0, term.stiffness(t))
        rates.append(rate)
    return jnp.stack(rates).max()


def _estimate_velocity_rate(term: Any, t: Scalar, phase: Array) -> Scalar:
    velocity, gain = _estimate_gain(
        lambda x: jnp.broadcast_to(term.velocity(t, x), x.shape).astype(x.dtype), phase
    )
    return abs(velocity).max() + jnp.maximum(gain, term.stiffness(t))


def _estimate_field_rate(circuit: Circuit, vectors: tuple[Planar, ...], t: Scalar) -> Scalar:
    """An oscillator responds to its neighbours through the fields' Jacobian, and to its own phase
    in proportion to its field. That field may grow within the step, as oscillators synchronize."""
    if not any(term.term_role == "field" for term in circuit.terms):
        return jnp.zeros(())

    def compute_fields(vectors: tuple[Planar, ...]) -> tuple[Planar, ...]:
        zeros = [vector.map(jnp.zeros_like) for vector in vectors]
        fields = (circuit.sum_fields(index, t, vectors) for index in range(len(vectors)))
        return tuple(zero + (field or zero) for zero, field in zip(zeros, fields))

    fields, gain = _estimate_gain(compute_fields, vectors)
    synchronized = compute_fields(tuple(Planar(jnp.ones_like(v.re)).complex() for v in vectors))
    powers = jnp.stack([field.power().max() for field in (*fields, *synchronized)])
    return gain + jnp.sqrt(powers.max())


def _estimate_gain[T](function: Callable[[T], T], point: T) -> tuple[T, Scalar]:
    """The function's value, and the norm of its Jacobian by power iteration."""
    value, multiply = jax.linearize(function, point)
    leaves, structure = jax.tree.flatten(point)
    probe = structure.unflatten(
        jnp.zeros_like(leaf)
        + mix_hash(np.uint32(seed), jnp.arange(len(leaf))).astype(float)
        - 2.0**31
        for seed, leaf in enumerate(leaves)
    )
    probe, gains = _normalize(probe)[0], []
    for _ in range(_POWER_ITERATIONS):
        probe, gain = _normalize(multiply(probe))
        gains.append(gain)
    return value, jnp.stack(gains).max()


def _normalize[T](tree: T) -> tuple[T, Scalar]:
    norm = jnp.sqrt(sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(tree)))
    return jax.tree.map(lambda leaf: leaf / (norm + TINY), tree), norm
