"""What an expert would write without foamjax."""

import functools
import math
import warnings

import diffrax as dfx
import jax
import jax.numpy as jnp
import numpy as np


def _diffrax_trial(query, books, steps):
    factors, size, dim = books.shape

    def field(t, phases, args):
        query, books = args
        states = jnp.exp(1j * phases)
        unbound = query * states.conj().prod(0) * states
        h = jnp.stack([(x.conj() @ u) @ x - size * u for x, u in zip(books, unbound)])
        return (h * states.conj()).imag / dim

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Complex dtype")
        solution = dfx.diffeqsolve(
            dfx.ODETerm(field), dfx.Euler(), 0, steps, 1.0, jnp.angle(books.sum(1)), (query, books)
        )
    return jnp.abs(jnp.einsum("rmd,rd->rm", books, jnp.exp(-1j * solution.ys[-1]))).argmax(-1)


def _jax_resonator_trial(query, books, steps):
    def sweep(_, states):
        for r, x in enumerate(books):
            h = (x.conj() @ (query * states.conj().prod(0) * states[r])) @ x
            states = states.at[r].set(jnp.sign(h))
        return states

    states = jax.lax.fori_loop(0, steps, sweep, jnp.sign(books.sum(1)))
    return jnp.abs(jnp.einsum("rmd,rd->rm", books, states.conj())).argmax(-1)


@functools.partial(jax.jit, static_argnames=("steps", "model"))
def plain_jax(queries, books, steps, model="FOAM"):
    """`jit(vmap(diffeqsolve))` in complex64. `books` is `[R, m, D]`, or one such per query."""
    trial = _diffrax_trial if model == "FOAM" else _jax_resonator_trial
    axis = 0 if books.ndim == 4 else None
    return jax.vmap(lambda query, books: trial(query, books, steps), (0, axis))(queries, books)


def numpy_trial(query, books, steps, model="FOAM"):
    """One trial in complex64 NumPy."""
    factors, size, dim = books.shape
    phases = np.angle(books.sum(1))
    states = np.exp(1j * phases)
    for _ in range(steps):
        for r, x in enumerate(books):
            u = query * states.conj().prod(0) * states[r]
            h = (x @ u.conj()).conj() @ x
            if model == "FOAM":
                phases[r] += ((h - size * u) * states[r].conj()).imag / dim
            else:
                states[r] = h / np.abs(h)
        if model == "FOAM":
            states = np.exp(1j * phases)
    return np.abs(books @ states.conj()[..., None])[..., 0].argmax(-1)


def to_torch(array):
    import torch

    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    return torch.tensor(np.asarray(array), device=device)


def torch_foam(queries, books, steps):
    """Batched complex64 FOAM in PyTorch."""
    import torch

    factors, size, dim = books.shape
    adjoints = books.mH.resolve_conj().contiguous()
    phases = books.sum(1).angle()[:, None].repeat(1, len(queries), 1)
    for _ in range(steps):
        conjugates = torch.complex(phases.cos(), -phases.sin())
        for r in range(factors):
            u = math.prod((conjugates[k] for k in range(factors) if k != r), start=queries)
            h = torch.addmm(u, u @ adjoints[r], books[r], beta=-size)
            phases[r].add_(h.mul_(conjugates[r]).imag, alpha=1 / dim)
    states = torch.complex(phases.cos(), phases.sin())
    return (states @ adjoints).abs().argmax(-1).T.cpu().numpy()


def torch_ibm(queries, books, threshold, max_sweeps, seed=0):
    """Langenegger's rule in batched float32 PyTorch, dropping finished queries.

    Returns each query's indices and sweeps.
    """
    import torch

    torch.manual_seed(seed)
    factors, size, dim = books.shape
    scorers = (books.mT / dim).contiguous()
    sign = lambda h: h.add_(1e-6).sign_()
    states = [sign(book.sum(0)).repeat(len(queries), 1) for book in books]
    rest = math.prod(states, start=queries)
    waiting = torch.arange(len(queries), device=queries.device)
    indices = torch.zeros((len(queries), factors), dtype=torch.long, device=queries.device)
    sweeps = torch.full_like(waiting, max_sweeps)
    for sweep in range(1, max_sweeps + 1):
        scores = []
        for r in range(factors):
            u = rest.mul_(states[r])
            a = torch.randn(len(u), size, device=u.device).addmm_(
                u, scorers[r], beta=0.25 / dim**0.5
            )
            scores.append(torch.threshold_(a, threshold, 0))
            states[r] = sign(a @ books[r])
            rest = u.mul_(states[r])
        done = scores[-1].amax(1) > 0.625
        if done.any():
            found = [
                (state[done] @ scorer).abs().argmax(1) for state, scorer in zip(states, scorers)
            ]
            indices[waiting[done]], sweeps[waiting[done]] = torch.stack(found, 1), sweep
            waiting, rest, *states = (each[~done] for each in (waiting, rest, *states))
            if not len(waiting):
                break
    return indices.cpu().numpy(), sweeps.cpu().numpy()
