"""diffrax's contracts, against `diffeqsolve` on a transcription of the equation."""

import diffrax as dfx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import pytest
import reference as ref

import foamjax as fj

(QUERY,), _, BOOKS = ref.problem((4, 4), 16, 1)
NEWTON = optimistix.Newton(1e-4, 1e-4)


class Turn(fj.AbstractTerm):
    def velocity(self, t, phase):
        return jnp.ones_like(phase)


def by_diffeqsolve(solver, controller, until):
    weights = jnp.array([ref.weights(book) for book in BOOKS])

    def rate(t, phases, args):
        z = jnp.exp(1j * phases)
        return (jnp.einsum("rij,rj->ri", weights, QUERY * z[::-1].conj()) / z).imag / 16

    start, saveat = jnp.array(ref.superposition(BOOKS)), dfx.SaveAt(steps=True)
    options = {"stepsize_controller": controller, "saveat": saveat, "max_steps": 60, "throw": False}
    return dfx.diffeqsolve(dfx.ODETerm(rate), solver, 0.0, until, 1.0, start, **options)


@pytest.mark.parametrize(
    ("solver", "options"),
    [
        (dfx.Tsit5(), {"dtmax": 0.1}),
        (dfx.Bosh3(), {"step_ts": [0.013, 0.7], "jump_ts": [0.05, 1.1], "pcoeff": 0.3}),
        (dfx.HalfSolver(dfx.Heun()), {"jump_ts": [0.02]}),
    ],
)
def test_adaptive_steps_are_those_of_diffeqsolve(x64, solver, options):
    options = {k: jnp.array(v) if isinstance(v, list) else v for k, v in options.items()}
    controller = dfx.PIDController(1e-3, 1e-3, **options)
    model = fj.FOAM(solver=solver, controller=controller)
    ours = fj.solve(model, QUERY, BOOKS, max_steps=60, until=2.0, record="t")
    theirs = by_diffeqsolve(solver, controller, 2.0)
    accepted = int(theirs.stats["num_accepted_steps"])
    assert ours.steps == theirs.stats["num_steps"] and ours.result == dfx.RESULTS.successful
    np.testing.assert_allclose(np.unique(ours.recording)[1:], theirs.ts[:accepted], 1e-7)
    np.testing.assert_allclose(list(ours.phases), theirs.ys[accepted - 1], atol=1e-7)


def test_a_continued_run_keeps_to_its_own_controller():
    loose, tight = (fj.FOAM(controller=dfx.PIDController(1, 1, dtmax=h)) for h in (1.0, 0.01))
    earlier = fj.solve(loose, QUERY, BOOKS, max_steps=2)
    assert 0 < fj.solve(tight, QUERY, BOOKS, max_steps=2, start=earlier).t - earlier.t < 0.0201


@pytest.mark.parametrize("adjoint", [None, dfx.ForwardMode()])
def test_a_solver_that_gives_up_says_why_and_names_no_codeword(x64, adjoint):
    controller = dfx.PIDController(1e-12, 1e-12, dtmin=0.5, force_dtmin=False)
    ours = fj.solve(fj.FOAM(controller=controller, adjoint=adjoint), QUERY, BOOKS, until=5.0)
    theirs = by_diffeqsolve(dfx.Tsit5(), controller, 5.0)
    assert ours.result == theirs.result == dfx.RESULTS.dt_min_reached
    assert ours.steps == theirs.stats["num_steps"] and ours.indices.tolist() == [-1, -1]
    assert "minimum step size" in repr(ours)


def test_a_search_whose_solver_gives_up_has_diverged():
    controller = dfx.PIDController(1e-12, 1e-12, dtmin=0.5, force_dtmin=False)
    queries, _, books = ref.problem((30, 30), 32, 2)
    assert set(fj.factorize(queries, books, model=fj.FOAM(controller=controller)).status) == {
        "diverged"
    }


def test_running_out_of_steps_is_reported():
    run = jax.vmap(lambda until: fj.solve(fj.FOAM(), QUERY, BOOKS, max_steps=3, until=until))
    ended = run(jnp.array([2.5, 9.0])).result
    assert (ended == dfx.RESULTS.max_steps_reached).tolist() == [False, True]


def spread_after(dynamics, *terms):
    """The variance of free phases after t = 4, under noise that should give 0.36."""
    model = fj.Network([fj.PhaseNoise(0.3), *terms], dynamics)
    start = [np.full(4000, 1j)]
    (vector,) = fj.solve(model, None, None, max_steps=4, start=start).vectors
    return np.angle(vector / vector.mean()).var()


@pytest.mark.parametrize(
    "solver",
    [
        dfx.Tsit5(),
        dfx.EulerHeun(),
        dfx.ItoMilstein(),
        dfx.ReversibleHeun(),
        dfx.HalfSolver(dfx.Euler()),
        dfx.HalfSolver(dfx.HalfSolver(dfx.Heun())),
        dfx.HalfSolver(dfx.ShARK()),
    ],
    ids=lambda solver: type(solver).__name__,
)
def test_noise_has_its_variance(solver):
    assert spread_after(fj.FOAM(solver=solver).dynamics) == pytest.approx(0.36, rel=0.07)


@pytest.mark.parametrize("terms", [(), (Turn(),)])
def test_relax_gives_free_and_detuned_phases_their_variance(terms):
    assert spread_after(fj.Relax(1.0), *terms) == pytest.approx(0.36, rel=0.07)


@pytest.mark.parametrize(
    "solver",
    [dfx.LeapfrogMidpoint(), dfx.SemiImplicitEuler(), dfx.Sil3(root_finder=NEWTON), dfx.ALIGN()],
)
def test_a_solver_unfit_for_noise_is_refused_by_name(solver):
    with pytest.raises(ValueError, match=type(solver).__name__):
        spread_after(fj.FOAM(solver=solver).dynamics)


def test_a_solver_for_noise_alone_is_refused_without_it():
    with pytest.raises(ValueError, match="ShARK.*PhaseNoise"):
        fj.solve(fj.FOAM(solver=dfx.ShARK()), QUERY, BOOKS)


@pytest.mark.parametrize(
    "dynamics", [fj.Oscillate(0.01), fj.Relax(0.01), fj.Integrate(fj.Oscillate(0.01), dfx.Heun())]
)
def test_the_clock_and_phases_do_not_drift(dynamics):
    model = fj.Network([Turn()], dynamics)
    solution = fj.solve(model, None, None, 0, 10**6, start=[jnp.ones(1, complex)])
    assert abs(solution.t - 1e4) < 2e-3
    assert abs(np.angle(solution.vectors[0][0] * np.exp(-10_000j))) < 0.02
