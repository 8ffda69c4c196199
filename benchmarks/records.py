"""`SparseResonator` against IBM's thresholded stochastic factorizer.

Usage: python benchmarks/records.py [sweeps] [speed] [products] [share] [untuned]
"""

import jax
import jax.numpy as jnp
import numpy as np
from baselines import to_torch, torch_ibm
from common import ON_CPU, accuracy, products_alone, race, report, run_parts, timed

import foamjax as fj

MODEL = fj.SparseResonator()

# (R, D, m): the threshold T and mean sweeps. The first row was measured with IBM's code; the rest
# are its authors' tuned results in IBM/in-memory-factorizer.
IBM = {
    (3, 256, 256): (0.136, 3193),
    (3, 1500, 463): (0.05, 1355),
    (3, 1500, 999): (0.05, 27561),
    (4, 2000, 100): (0.03, 8658),
    (2, 1000, 10000): (0.1, 136),
}
SEED = 2027


def default_row(factors, dim, size, kind, queries):
    problem = fj.random_problem(SEED, dim, size, factors, queries=queries, kind=kind)
    seconds, result = timed(lambda: fj.factorize(problem.queries, problem.codebooks, model=MODEL))
    return {
        "R, D, m": (factors, dim, size),
        "kind": kind,
        "queries": queries,
        "accuracy": accuracy(result.indices, problem.indices),
        "mean sweeps": result.steps.mean(),
        "± s.e.": result.steps.std() / queries**0.5,
        "s, with compiling": seconds,
    }


def sweeps():
    rows = []
    for shape, (_, published) in IBM.items():
        row = default_row(*shape, "bipolar", 256 if published > 5000 and ON_CPU else 1024)
        rows.append(row | {"IBM's": published, "× fewer": published / row["mean sweeps"]})
    mean = np.exp(np.mean([np.log(row["× fewer"]) for row in rows[:4]]))
    report(f"Sweeps to solution. Geometric mean for R ≥ 3: {mean:.2f}× fewer", rows)


def untuned():
    shapes = [(3, 700, 330), (4, 900, 55), (2, 400, 2700)]
    rows = [default_row(*shape, kind, 256) for shape in shapes for kind in ("bipolar", "phasor")]
    report("Sizes that the defaults were not tuned on", rows)


def speed_rows(shape, queries, one_at_a_time):
    factors, dim, size = shape
    threshold, published = IBM[shape]
    problem = fj.random_problem(SEED + 1, dim, size, factors, queries=queries, kind="bipolar")
    books, tensor = (
        [fj.Codebook(b) for b in problem.codebooks],
        to_torch(jnp.stack(problem.codebooks)),
    )
    batches = list(problem.queries[:, None]) if one_at_a_time else [problem.queries]
    tensors = [to_torch(batch) for batch in batches]
    solvers = {
        "foamjax": (lambda q: fj.factorize(q, books, model=MODEL).indices, batches),
        "PyTorch": (lambda q: torch_ibm(q, tensor, threshold, 10 * published)[0], tensors),
    }
    solvers["foamjax"][0](batches[0])
    torch_ibm(tensors[0], tensor, threshold, 10)
    times = {
        name: timed(
            lambda solver=solver, inputs=inputs: np.concatenate([solver(q) for q in inputs])
        )
        for name, (solver, inputs) in solvers.items()
    }
    return [
        {
            "R, D, m": shape,
            "queries": f"{queries}, one at a time" if one_at_a_time else queries,
            "version": name,
            "solves a second": queries / seconds,
            "× foamjax's time": seconds / times["foamjax"][0],
            "accuracy": accuracy(found, problem.indices),
        }
        for name, (seconds, found) in times.items()
    ]


def speed():
    cases = [
        (shape, *mode)
        for mode in ((1024, False), (48 if ON_CPU else 12, True))
        for shape in list(IBM)[:2]
    ]
    report(
        "Against IBM's rule in PyTorch, compiling apart", [r for c in cases for r in speed_rows(*c)]
    )


def product_row(factors, dim, size, kind):
    batch, steps = (256, 128) if ON_CPU else (4096, 1024)
    books = [fj.Codebook.random(r, size, dim, kind) for r in range(factors)]
    unrelated = fj.Codebook.random(9, batch, dim, kind).vectors
    times = race(
        {
            "sweep": lambda: fj.factorize(unrelated, books, model=MODEL, max_steps=steps).steps,
            "products": products_alone([b.vectors for b in books], batch, steps, real_scores=True),
        }
    )
    sweep, products = (1e6 * times[name][1] / (batch * steps) for name in times)
    return {
        "R, D, m": (factors, dim, size),
        "kind": kind,
        "µs a sweep": sweep,
        "products alone": products,
        "ratio": sweep / products,
        "first call's extra s": times["sweep"][0] - times["sweep"][1],
    }


def products():
    cases = [(3, 256, 256, "bipolar"), (3, 1500, 463, "bipolar"), (2, 2000, 1300, "phasor")]
    report("A query's sweep against its matrix products", [product_row(*case) for case in cases])


def share():
    """The arithmetic of a sweep at D=2000, m=1300, against the best rate of one large product."""
    side = 2048 if ON_CPU else 8192
    square = jax.random.normal(jax.random.key(0), (side, side), jnp.bfloat16)
    product = jax.jit(lambda x: jnp.dot(x, x, preferred_element_type=jnp.float32))
    best = 2 * side**3 / race({"": lambda: product(square)}, rounds=10)[""][1]
    rate = 16 * 2000 * 1300 / (1e-6 * product_row(2, 2000, 1300, "phasor")["µs a sweep"])
    row = {"best TFLOP/s": best / 1e12, "factorize's": rate / 1e12, "share": rate / best}
    report("Share of the device's bfloat16 rate", [row])


if __name__ == "__main__":
    run_parts(sweeps, speed, products, share, untuned)
