"""The named models. Each is a `Network`, like any that a user builds."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import equinox as eqx
from jaxtyping import ArrayLike

from ..support.hyper import POSITIVE
from ..support.promotion import use_standard_promotion
from .binding import Binding, Group
from .blocks import BlockModule, ThresholdOrSample, WeightedSample
from .circuit import AbstractDynamics
from .cleanups import CleanupLike, NoisyThreshold, Power, Softmax, Threshold
from .hardware.delay import Delay
from .log_polar import LogPolar
from .module import PhasorModule
from .network import Network
from .oscillate import Oscillate
from .relax import Relax
from .resonate import Resonate
from .schedules import Quadratic
from .search import Search
from .terms import AbstractNetworkTerm, HardwareLike, InjectionLocking, as_terms

if TYPE_CHECKING:
    import diffrax


class _OwnSearch:
    """Stands for a preset's own search policy, since None means none."""

    def __repr__(self) -> str:
        return "Search(...)"


_DEFAULT_SEARCH: Any = _OwnSearch()


def _integrated(
    equation: Oscillate, solver: Any, controller: Any, adjoint: Any
) -> AbstractDynamics:
    if solver is None and controller is None and adjoint is None:
        return equation
    from .integrate import Integrate  # Importing diffrax is slow, and Euler steps need none of it.

    return Integrate(equation, solver, controller, adjoint)


def _delayed(delay: ArrayLike | None) -> list[Delay]:
    return [] if delay is None else [Delay(delay)]


@use_standard_promotion
def FOAM(
    step_size: ArrayLike | None = None,
    *,
    solver: "diffrax.AbstractSolver | None" = None,
    controller: "diffrax.AbstractStepSizeController | None" = None,
    adjoint: "diffrax.AbstractAdjoint | None" = None,
    states: int | None = None,
    tau: ArrayLike | None = None,
    projection: str = "complex",
    kappa: ArrayLike = 1.0,
    weights: str = "outer_product",
    cleanup: CleanupLike | None = None,
    terms: Iterable[AbstractNetworkTerm] = (),
    delay: ArrayLike | None = None,
    start: str = "superposition",
    search: Search | None = None,
    hardware: HardwareLike | None = None,
) -> Network:
    """The Factorizing Oscillator Associative Memory of Kymn et al., Eq. 2-8.

    Each factor is a bank of D oscillators. Their phases turn toward the codewords that best fit
    the query, given what the other banks hold.

    Args:
        step_size: of the Euler steps, or one for each step. By default it is 1, or 0.5 from five
            factors on, and is divided into as many substeps as `terms` and `hardware` need.
        solver: a diffrax solver, in place of the model's own steps.
        controller: a diffrax controller, for adaptive steps.
        adjoint: a diffrax adjoint, if the default way to differentiate will not do.
        states: Q, to pull phases toward Q equally spaced angles (Eq. 5). It needs `tau`.
        tau: that pull has the strength t² / τ.
        projection: keep `"complex"` scores, or only their `"real"` part.
        kappa: how much of a module's echo of its own input to remove; 1 is all.
        weights: `"outer_product"`, or `"least_squares"` for correlated words.
        cleanup: a nonlinearity on the scores, such as `TopK(4)`. The paper has none.
        terms: further terms, beside the binding.
        delay: on the wires between oscillators; see `Delay`.
        start: where modules begin: the `"superposition"` of their words, or a `"random"` one.
        search: the restarts, polishing and merging that `factorize` adds, or None for none.
        hardware: a flaw of a real circuit, such as a `Crossbar`, or a list of them.

    Returns:
        A `Network`.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> problem = fj.random_problem(0, dim=128, size=8)
        >>> result = fj.factorize(problem.queries, problem.codebooks, model=fj.FOAM())
        >>> print(result.status)
        solved
    """
    if (states is None) != (tau is None):
        raise ValueError("Injection locking needs both states (Q) and tau. Pass both, or neither.")
    locking = [] if states is None or tau is None else [InjectionLocking(Quadratic(tau), states)]
    return Network(
        [Binding(), *locking, *terms, *_delayed(delay)],
        _integrated(Oscillate(step_size), solver, controller, adjoint),
        PhasorModule(projection, cleanup, kappa, weights),
        start=start,
        search=search,
        name="FOAM",
    ).with_hardware(hardware)


@use_standard_promotion
def Resonator(
    *,
    projection: str = "complex",
    in_turn: bool = True,
    weights: str = "outer_product",
    stop_at_fixed_point: bool = False,
    kappa: ArrayLike = 0.0,
    keep: ArrayLike = 0.0,
    cleanup: CleanupLike | None = None,
    start: str = "superposition",
    search: Search | None = None,
    hardware: HardwareLike | None = None,
) -> Network:
    """The resonator network of Frady and Kent et al.

    Each factor's estimate jumps to the sum of its codewords, weighted by how well each fits the
    query given the other estimates.

    Args:
        projection: keep `"complex"` scores, or their `"real"` part as in Kleyko's Eq. 8.
        in_turn: each module sees the others' newest states, rather than all moving at once.
        weights: `"outer_product"`, or `"least_squares"` for correlated words.
        stop_at_fixed_point: end a trial once a sweep changes nothing, as the papers do.
        kappa: how much of a module's echo of its own input to remove; 1 is all.
        keep: the share of its old state that a module keeps at each sweep.
        cleanup: a nonlinearity on the scores, such as `TopK(4)`. The papers have none.
        start: where modules begin: the `"superposition"` of their words, or a `"random"` one.
        search: the restarts, polishing and merging that `factorize` adds, or None for none.
        hardware: a flaw of a real circuit, such as a `Crossbar`, or a list of them.

    Returns:
        A `Network`.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> problem = fj.random_problem(0, dim=128, size=8)
        >>> result = fj.factorize(problem.queries, problem.codebooks, model=fj.Resonator())
        >>> print(result.status)
        solved
    """
    return Network(
        dynamics=Resonate("modulus", keep, in_turn, stop_at_fixed_point),
        module=PhasorModule(projection, cleanup, kappa, weights),
        start=start,
        search=search,
        name="Resonator",
    ).with_hardware(hardware)


@use_standard_promotion
def StochasticResonator(
    *,
    sparsity: ArrayLike = 0.25,
    threshold: ArrayLike | None = None,
    noise: ArrayLike = 0.25,
    kappa: ArrayLike = 0.0,
    start: str = "superposition",
    search: Search | None = None,
    hardware: HardwareLike | None = None,
) -> Network:
    """IBM's factorizer (Langenegger et al.): a resonator that adds noise to its scores, and drops
    those under a threshold.

    Args:
        sparsity: how many words pass the threshold, as a multiple of the default rule.
        threshold: T, as a similarity, in place of the rule.
        noise: its standard deviation, relative to that of chance scores.
        kappa: how much of a module's echo of its own input to remove; 1 is all.
        start: where modules begin: the `"superposition"` of their words, or a `"random"` one.
        search: the restarts, polishing and merging that `factorize` adds, or None for none.
        hardware: a flaw of a real circuit, such as a `Crossbar`, or a list of them.

    Returns:
        A `Network`.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.StochasticResonator(threshold=0.136)
    """
    return Network(
        dynamics=Resonate("modulus"),
        module=PhasorModule(
            "real", NoisyThreshold(sparsity, threshold=threshold, noise=noise), kappa
        ),
        start=start,
        search=search,
        name="StochasticResonator",
    ).with_hardware(hardware)


@use_standard_promotion
def AttentionResonator(
    *,
    sharpness: ArrayLike = 1.0,
    inverse_temperature: ArrayLike | None = None,
    kappa: ArrayLike = 0.0,
    start: str = "superposition",
    search: Search | None = None,
    hardware: HardwareLike | None = None,
) -> Network:
    """The resonator of Yeung et al., which weights codewords by a softmax of their scores.

    Args:
        sharpness: the softmax's β, as a multiple of the default rule.
        inverse_temperature: β for similarities, in place of the rule.
        kappa: how much of a module's echo of its own input to remove; 1 is all.
        start: where modules begin: the `"superposition"` of their words, or a `"random"` one.
        search: the restarts, polishing and merging that `factorize` adds, or None for none.
        hardware: a flaw of a real circuit, such as a `Crossbar`, or a list of them.

    Returns:
        A `Network`.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.AttentionResonator(sharpness=2)
    """
    cleanup = Softmax(sharpness, inverse_temperature=inverse_temperature)
    return Network(
        dynamics=Resonate("rms"),
        module=PhasorModule("real", cleanup, kappa),
        start=start,
        search=search,
        name="AttentionResonator",
    ).with_hardware(hardware)


@use_standard_promotion
def SparseResonator(
    *,
    sparsity: ArrayLike = 1.0,
    active: ArrayLike | None = None,
    saturation: ArrayLike = 0.13,
    centering: ArrayLike = 1.0,
    softness: ArrayLike = 0.0,
    kappa: ArrayLike | None = None,
    keep: ArrayLike | None = None,
    projection: str = "real",
    cleanup: CleanupLike | None = None,
    start: str = "superposition",
    search: Search | None = _DEFAULT_SEARCH,
    hardware: HardwareLike | None = None,
) -> Network:
    """The fastest dynamics here, and the network in `factorize`'s default.

    It is a resonator that keeps only the few codewords that score above a threshold. It also
    removes the echo of its own last guess, so that each sweep tries fresh candidates. Its
    defaults follow the problem's size.

    Args:
        sparsity: how many words pass the threshold, as a multiple of the default rule.
        active: that number itself, in place of the rule.
        saturation: flattens the largest weights, so that no chance peak takes over.
        centering: how much of the mean chance weight to take from every weight, as a multiple of
            the default rule.
        softness: rounds the threshold's corner, which your own `grad` needs.
        kappa: how much of that echo to remove; by default 0.88 to 1.
        keep: the share of its old state that a module keeps; by default 0.2, or 0.03 for two
            factors.
        projection: keep `"complex"` scores, or only their `"real"` part.
        cleanup: a nonlinearity on the scores, such as `TopK(4)`, in place of the model's own.
        start: where modules begin: the `"superposition"` of their words, or a `"random"` one.
        search: the restarts, polishing and merging that `factorize` adds, or None for none.
        hardware: a flaw of a real circuit, such as a `Crossbar`, or a list of them.

    Returns:
        A `Network`.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> problem = fj.random_problem(0, dim=128, size=8)
        >>> result = fj.factorize(problem.queries, problem.codebooks, model=fj.SparseResonator())
        >>> print(result.status)
        solved
    """
    threshold = Threshold(
        sparsity, active=active, saturation=saturation, centering=centering, softness=softness
    )
    return Network(
        dynamics=Resonate("rms", keep),
        module=PhasorModule(projection, threshold if cleanup is None else cleanup, kappa),
        start=start,
        search=Search() if search is _DEFAULT_SEARCH else search,
        name="SparseResonator",
    ).with_hardware(hardware)


@use_standard_promotion
def SparseFOAM(
    step_size: ArrayLike | None = None,
    *,
    hold: ArrayLike | None = None,
    sparsity: ArrayLike = 1.0,
    active: ArrayLike | None = None,
    saturation: ArrayLike = 0.13,
    centering: ArrayLike = 1.0,
    softness: ArrayLike = 0.0,
    kappa: ArrayLike = 1.0,
    cleanup: CleanupLike | None = None,
    in_turn: bool = True,
    solver: "diffrax.AbstractSolver | None" = None,
    controller: "diffrax.AbstractStepSizeController | None" = None,
    adjoint: "diffrax.AbstractAdjoint | None" = None,
    terms: Iterable[AbstractNetworkTerm] = (),
    delay: ArrayLike | None = None,
    start: str = "superposition",
    search: Search | None = _DEFAULT_SEARCH,
    hardware: HardwareLike | None = None,
) -> Network:
    """Oscillators with the most capacity: FOAM, keeping only the codewords that score above a
    threshold, and restarting when it is stuck.

    Args:
        step_size: selects Euler steps, as `terms` and `StuartLandau` do, or is a diffrax solver's;
            1.2 by default.
        hold: selects the long, exact steps of `Relax`, which are the default, with a hold of 6.
            Either default is divided into as many substeps as `terms` and `hardware` need.
        sparsity: how many words pass the threshold, as a multiple of the default rule.
        active: that number itself, in place of the rule.
        saturation: flattens the largest weights, so that no chance peak takes over.
        centering: how much of the mean chance weight to take from every weight, as a multiple of
            the default rule.
        softness: rounds the threshold's corner, which your own `grad` needs.
        kappa: how much of a module's echo of its own input to remove; 1 is all.
        cleanup: a nonlinearity on the scores, such as `TopK(4)`, in place of the model's own.
        in_turn: each module sees the others' newest states, rather than all moving at once.
        solver: a diffrax solver, in place of the model's own steps.
        controller: a diffrax controller, for adaptive steps.
        adjoint: a diffrax adjoint, if the default way to differentiate will not do.
        terms: further terms beside the binding, such as `PhaseNoise`.
        delay: the time that a module's state takes to reach the others.
        start: where modules begin: the `"superposition"` of their words, or a `"random"` one.
        search: the restarts, polishing and merging that `factorize` adds, or None for none.
        hardware: a flaw of a real circuit, such as a `Crossbar`, or a list of them.

    Returns:
        A `Network`.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> problem = fj.random_problem(0, dim=128, size=8)
        >>> result = fj.factorize(problem.queries, problem.codebooks, model=fj.SparseFOAM())
        >>> print(result.status)
        solved
    """
    threshold = Threshold(
        sparsity, active=active, saturation=saturation, centering=centering, softness=softness
    )
    terms, diffrax_parts = tuple(terms), (solver, controller, adjoint)
    stepped = any(part is not None for part in (step_size, *diffrax_parts))
    if stepped and hold is not None:
        raise ValueError("hold takes steps of its own. Pass no step_size or diffrax object too.")
    hardware = as_terms(hardware)
    if hold is None and (stepped or terms or any(x.term_role == "amplitude" for x in hardware)):
        equation = Oscillate(step_size, in_turn, normalize=True)
        if step_size is None:
            equation = eqx.tree_at(
                lambda e: e.step_size, equation, POSITIVE.check(1.2, "step_size")
            )
        dynamics = _integrated(equation, *diffrax_parts)
    else:
        dynamics = Relax(hold, in_turn, normalize=True)
    return Network(
        [Binding(), *terms, *_delayed(delay)],
        dynamics,
        PhasorModule("auto", threshold if cleanup is None else cleanup, kappa),
        start=start,
        search=Search() if search is _DEFAULT_SEARCH else search,
        name="SparseFOAM",
    ).with_hardware(hardware)


@use_standard_promotion
def BlockResonator(
    block_length: int | None = None,
    *,
    sparsity: ArrayLike = 1.0,
    threshold: ArrayLike | None = None,
    sampled: ArrayLike | None = None,
    search: Search | None = None,
    hardware: HardwareLike | None = None,
) -> Network:
    """The factorizer of Hersche et al. for sparse block codes, given by `from_block_code`.

    It scores each word by the least that its input holds at any of the word's positions. By default
    it then samples words by their scores, which takes fewer sweeps than their rule and no tuning.

    Args:
        block_length: as given to `from_block_code`.
        sparsity: how many words are sampled, as a multiple of the default rule.
        threshold: T of the published rule, which this and `sampled` select.
        sampled: its A: how many words are drawn at random if none passes T.
        search: the restarts, polishing and merging that `factorize` adds, or None for none.
        hardware: a flaw of a real circuit, such as a `Crossbar`, or a list of them.

    Returns:
        A `Network`.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.BlockResonator(block_length=32)
    """
    if block_length is None:
        raise ValueError("BlockResonator needs block_length, as given to from_block_code.")
    if (threshold is None) != (sampled is None):
        raise ValueError("The published rule needs both threshold (T) and sampled (A).")
    selection = (
        WeightedSample(sparsity)
        if threshold is None or sampled is None
        else ThresholdOrSample(threshold, sampled)
    )
    module = BlockModule(block_length, selection)
    return Network(
        dynamics=Resonate("none"), module=module, search=search, name="BlockResonator"
    ).with_hardware(hardware)


@use_standard_promotion
def HierarchicalResonator(
    log_polar: LogPolar,
    *,
    sharpness: ArrayLike = 1.0,
    noise: ArrayLike = 0.4,
    search: Search | None = _DEFAULT_SEARCH,
    hardware: HardwareLike | None = None,
) -> Network:
    """After Renner et al.: image = x ⊙ y ⊙ colour ⊙ Λ(rotation ⊙ shape ⊙ scale).

    Give it codebooks by those six names, and in that order, which is that of its updates.

    Args:
        log_polar: the map Λ.
        sharpness: multiplies the exponents of its `Power` clean-ups.
        noise: of those clean-ups.
        search: the restarts and polishing that `factorize` adds. By default, attempts last 8
            sweeps.
        hardware: a flaw of a real circuit, such as a `Crossbar`, or a list of them.

    Returns:
        A `Network`.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> log_polar = fj.LogPolar(fj.ImageEncoder(0, (32, 32, 3)), radius=8)
        >>> model = fj.HierarchicalResonator(log_polar)
    """
    if not isinstance(log_polar, LogPolar):
        raise ValueError(f"log_polar must be a LogPolar, not a {type(log_polar).__name__}.")
    # The shape stays a blend while the pose settles. A blend of rotations would say nothing.
    exponents = {"x": 8, "y": 8, "colour": 20, "rotation": 40, "shape": 10, "scale": 16}
    modules: dict[Any, Any] = {
        name: PhasorModule("real", Power(POSITIVE.check(sharpness, "sharpness") * p, noise), 0.0)
        for name, p in exponents.items()
    }
    usual = Search(restart_every=8, confirmations=4, contending=0.97)
    return Network(
        [Binding(["x", "y", "colour", Group(["rotation", "shape", "scale"], log_polar)])],
        Resonate("rms"),
        modules=modules,
        search=usual if search is _DEFAULT_SEARCH else search,
        name="HierarchicalResonator",
    ).with_hardware(hardware)


PRESETS: dict[str, Callable[..., Network]] = {
    preset.__name__: preset
    for preset in (
        FOAM,
        Resonator,
        StochasticResonator,
        AttentionResonator,
        SparseResonator,
        SparseFOAM,
        BlockResonator,
    )
}
