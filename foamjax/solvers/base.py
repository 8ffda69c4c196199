"""The interface of a solver."""

import abc
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
from jaxtyping import Array, Bool, Int, PyTree

from ..algebra.layout import FEW_VECTORS
from ..dynamics.network import Network
from ..support.device import profile
from ..support.named import pytree
from ..support.promotion import use_standard_promotion
from ..support.staging import to_device
from .problem import ProblemBatch
from .shape import ProblemShape, as_count, get_default_iterations
from .state import SearchState

if TYPE_CHECKING:
    from .codebooks import PreparedCodebooks


@pytree
class CostEstimate:
    """A solver's budget for a `ProblemShape`, and the plan that this assumes.

    Work is counted in the multiplications that a matrix product does in the same time. Only a
    portfolio reads the fields from `work_function` on.

    Attributes:
        max_steps: the budget for each query.
        steps_per_segment: about a second's calls of `step`, after which an untraced search
            updates its progress bar and notices Ctrl-C.
        plan: any pytree, such as array sizes in static fields, which the solver's methods receive.
        polishes: whether verification first applies the best single-factor substitutions.
        is_short: whether compiling takes longer than the search is expected to.
        vector_count: how many vectors go through each of its matrix products.
        work_function: from the plan, a number of steps and a number of active queries to the work
            for each query.
        max_work: the budget of work for each query.
        preparation_work: that of `prepare_codebooks`.
        first_slice: the number of steps in its first time slice.
        success_rate: how many times that slice is expected to find a query's solution.
    """

    max_steps: Any
    steps_per_segment: Any = 64
    plan: PyTree = None
    polishes: bool = eqx.field(static=True, default=True)
    is_short: bool = eqx.field(static=True, default=False)
    vector_count: int = eqx.field(static=True, default=FEW_VECTORS)
    work_function: Callable[[Any, Any, Any], Any] | None = eqx.field(static=True, default=None)
    max_work: Any = None
    preparation_work: Any = None
    first_slice: Any = None
    success_rate: Any = None

    @functools.cached_property
    def segment_fields(self) -> "CostEstimate":
        """Those that a segment reads. They are kept on the device, since each NumPy argument adds
        to the time of a dispatch."""
        fields = CostEstimate(None, as_count(self.steps_per_segment), self.plan, self.polishes)
        return to_device(fields)


@use_standard_promotion
class AbstractSolver(eqx.Module):
    """Proposes combinations of codewords, which one loop verifies in the same way for any solver.

    Only `step` needs writing. An instance can be the model of `factorize`, `Factorizer`, `solve`,
    `sweep` and `decompose`. `step` and `terminate` are traced, and `init` and `prepare_codebooks`
    may be.

    Attributes:
        network: the one that says how codewords compose into queries, or None for a plain product.
        has_dynamics: whether it runs that network's equations, and so has a last state.
        tolerates_padding: whether rows of zeros can be appended to its codebooks.
        is_composite: whether its `step` runs other solvers. It is then not compiled unless it is
            traced, and receives the `PreparedCodebooks` as `prepared`.

    Examples:
        >>> class RandomSearch(fj.AbstractSolver):
        ...     def init(self, problem, prepared, plan, search):
        ...         return problem.key
        ...
        ...     def step(self, problem, prepared, plan, search, key):
        ...         key, subkey = jax.random.split(key)
        ...         indices = jax.random.randint(subkey, search.best.indices.shape, 0, 4)
        ...         return search.propose(problem, indices), key
        >>> problem = fj.random_problem(0, dim=128, size=4)
        >>> print(fj.factorize(problem.queries, problem.codebooks, model=RandomSearch()).status)
        solved
    """

    if TYPE_CHECKING:
        network: ClassVar[Network | None]
    else:
        network = None
    has_dynamics: ClassVar[bool] = False
    tolerates_padding: ClassVar[bool] = False
    is_composite: ClassVar[bool] = False

    # Equinox wraps each method that is looked up in a pytree, which takes as long as an easy query.
    __getattribute__ = object.__getattribute__

    def __check_init__(self) -> None:
        if not isinstance(self.network, Network | None):
            raise ValueError(f"network must be a foamjax.Network or None, not {self.network!r}.")

    @property
    def name(self) -> str:
        """What results and tables call it."""
        return type(self).__name__

    @property
    def members(self) -> "tuple[AbstractSolver, ...]":
        """The solver for each value of `SearchState.solver_index`."""
        return (self,)

    def estimate_cost(self, shape: ProblemShape) -> CostEstimate:
        """Its budget and plan, or a ValueError if the problem is past its limits.

        By default a step is taken to cost as much as an iteration of a network.
        """
        max_steps = get_default_iterations(shape) if shape.max_steps is None else shape.max_steps
        segment = profile().work_between_reports / (shape.batch_size * shape.iteration_work)
        return CostEstimate(as_count(max_steps), as_count(1 + segment))

    def prepare_codebooks(self, codebooks: "PreparedCodebooks", plan: PyTree) -> PyTree:
        """Whatever depends on the codebooks alone, which a `Factorizer` keeps for any batch size.

        `codebooks.vectors` holds each factor's `[m, D]` codewords at unit RMS, as a `Planar`.
        """
        return None

    def init(
        self, problem: ProblemBatch, prepared: PyTree, plan: PyTree, search: SearchState
    ) -> PyTree:
        """Its own state before the first step, as a pytree of arrays."""
        return None

    @abc.abstractmethod
    def step(
        self,
        problem: ProblemBatch,
        prepared: PyTree,
        plan: PyTree,
        search: SearchState,
        state: PyTree,
    ) -> tuple[SearchState, PyTree]:
        """Works on the queries where `search.is_active`, and returns both states updated."""

    def terminate(self, plan: PyTree, search: SearchState, state: PyTree) -> Bool[Array, ""]:
        """Whether to return control to the loop. The search ends if nothing waits for verification;
        otherwise that runs, and the solver is asked again."""
        return ~search.is_active.any()

    def get_merge_limit(self, has_templates: bool) -> int:
        """Small codebooks are merged into codebooks of their products, up to this size."""
        return 0

    def get_shortlist(
        self, plan: PyTree, state: PyTree
    ) -> Int[Array, "queries candidates factors"] | None:
        """Further combinations, which verification and `top_k` rank at full precision."""
        return None
