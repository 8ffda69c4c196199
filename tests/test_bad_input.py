import diffrax as dfx
import numpy as np
import pytest
import reference as ref

import foamjax as fj

(QUERY,), _, (X, Y) = ref.problem((5, 6), 32, 1)


def with_row(book, value):
    book = book.copy()
    book[3] = value
    return book


@pytest.mark.parametrize("run", [fj.factorize, lambda *data: fj.solve(fj.FOAM(), *data)])
@pytest.mark.parametrize(
    "books, message",
    [
        ([X, Y[:, :30]], r"codebooks\[1\].*shape \(32,\).*same length"),
        ({"x": X, "y": Y.T}, r"codebooks\['y'\].*transposed"),
        ([X[:0], Y], r"codebooks\[0\] is empty"),
        ([X, with_row(Y, np.nan)], r"codebooks\[1\]: codeword 3 is not finite"),
        ([X, with_row(Y, 0)], "codeword 3 is all zero"),
        (X, "one codebook per factor"),
        ([X[0], Y[0]], r"shape \[m, D\]"),
        ([], "codebooks is empty"),
        ([X.real > 0, Y], "boolean.*from_bits"),
        ([[[1, 2], [3]], Y], "not a rectangular"),
        ([[["a"]], Y], "must hold numbers"),
        (None, "codebooks must be"),
    ],
)
def test_bad_codebooks(run, books, message):
    with pytest.raises(ValueError, match=message):
        run(QUERY, books)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: fj.FOAM(step_size=0), "step_size must be a finite number above 0"),
        (lambda: fj.FOAM(step_size=np.nan), "step_size"),
        (lambda: fj.FOAM(step_size="1"), "step_size"),
        (lambda: fj.FOAM(states=4, tau=-1), "tau"),
        (lambda: fj.FOAM(tau=1), "both states"),
        (lambda: fj.FOAM(kappa=-1), "kappa"),
        (lambda: fj.FOAM(solver=dfx.Tsit5), "solver must be an instance"),
        (lambda: fj.FOAM(solver=dfx.Euler(), controller=dfx.PIDController(1, 1)), "error estimate"),
        (lambda: fj.FOAM(solver=dfx.Kvaerno3()), "Kvaerno3 needs"),
        (lambda: fj.FOAM(terms=[3]), "Subclass AbstractTerm"),
        (lambda: fj.Resonator(projection="imaginary"), "projection must be one of"),
        (lambda: fj.SparseResonator(keep=1), "keep"),
        (lambda: fj.PhaseNoise(-1), "strength"),
        (lambda: fj.Network([fj.PhaseNoise(1)], fj.Resonate()), "Use oscillators"),
        (lambda: fj.factorize(QUERY, [X, Y], model=fj.FOAM), r"foamjax.FOAM\(\)"),
        (lambda: fj.factorize(QUERY, [X, Y], max_steps=0), "max_steps"),
        (lambda: fj.factorize(QUERY, [X, Y], key="seed"), "key must be"),
        (lambda: fj.factorize(QUERY, [X] * 90, model=fj.Exhaustive()), "past its limit"),
        (lambda: fj.factorize(QUERY, [X] * 90, model=fj.MeetInTheMiddle()), "within its limits"),
        (lambda: fj.factorize(QUERY, [X, Y], top_k=0), "top_k must be a whole number"),
        (lambda: fj.factorize(QUERY, [X, Y], top_k=33), "top_k is at most 32"),
        (lambda: fj.Factorizer([X, Y])(QUERY[:30]), "same length"),
        (lambda: fj.BlockResonator(), "needs block_length"),
        (lambda: fj.BlockResonator(8, threshold=0.1), "needs both"),
        (lambda: fj.factorize(QUERY, [X, Y], model=fj.BlockResonator(8)), "one-hot blocks"),
        (lambda: fj.from_modular([0.5, 1], 4), "whole numbers"),
        (lambda: fj.solve(fj.MeetInTheMiddle(), QUERY, [X, Y], record="t"), "no steps to record"),
        (lambda: fj.solve(fj.FOAM(), X, [X, Y]), "one vector"),
        (lambda: fj.solve(fj.FOAM(), None, [X, Y]), "Pass a query"),
        (lambda: fj.solve(fj.FOAM(), QUERY, [X, Y], start={"z": QUERY}), "nothing named 'z'"),
        (lambda: fj.solve(fj.FOAM(), QUERY, [X, Y], record="energy"), "record must be one of"),
        (lambda: fj.bind(QUERY, QUERY[1:]), "one dimension"),
        (lambda: fj.Codebook(X.T, labels="abcde"), "transposed"),
        (lambda: fj.Codebook({"cat": X[0]}), "labels=words"),
        (lambda: fj.Network(fj.Binding()), r"Pass \[Binding"),
        (lambda: fj.factorize(QUERY, [X, Y], model=fj.FOAM), r"FOAM without its \(\)"),
        (lambda: fj.plot.accuracy("runs"), "Sweep.read"),
        (lambda: fj.plot.capacity("runs"), "must come from capacity"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("run", [fj.factorize, fj.decompose])
def test_one_seed_under_two_sets_of_labels_is_refused(run):
    colours = fj.Codebook.random(0, 3, 32, labels=["red", "green", "blue"])
    shapes = fj.Codebook.random(0, 2, 32, labels=["circle", "square"])
    with pytest.raises(ValueError, match="same words under other labels"):
        run(fj.bind(colours["red"], shapes["square"]), [colours, shapes])


def test_the_same_words_are_told_apart_by_a_permutation():
    first, second = fj.Codebook(X, "abcde"), fj.Codebook(X, "vwxyz")
    model = fj.Exhaustive(fj.Network([fj.Binding(maps={1: fj.Permutation(1)})]))
    query = fj.bind(first["b"], fj.permute(second["v"]))
    assert list(fj.factorize(query, [first, second], model=model).labels) == ["b", "v"]
