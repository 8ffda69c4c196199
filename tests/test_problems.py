"""Integer factorization and subset sum."""

import itertools

import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

import foamjax as fj
from foamjax.problems.windows import windows


@pytest.mark.parametrize(
    "n", [1, 2, 4, 97, 603329, 2 * 99991, 2**6 * 3**3, 997**2, 101 * 103 * 107]
)
def test_factors_match_sympy(n):
    answer = fj.factor_integer(n)
    assert answer.solved and answer.factors == sympy.factorint(n, multiple=True)


@given(st.integers(4, 10**7).filter(lambda n: not sympy.isprime(n)))
def test_some_window_holds_a_split(n):
    assert any(
        n % p == 0 and n // p in large for small, large in windows(n, 64, 256) for p in small
    )


def test_the_papers_codebook_with_known_and_unknown_counts():
    assert fj.factor_integer(2 * 7 * 13, primes="all", factors=3).factors == [2, 7, 13]
    assert fj.factor_integer(5 * 5 * 7, primes="all").factors == [5, 5, 7]


def test_foam_factors_a_product_of_large_primes():
    p, q = sympy.nextprime(10**12 + 100), sympy.nextprime(10**12 + 900)
    answer = fj.factor_integer(p * q, primes=range(10**12, 10**12 + 1500), model=fj.FOAM())
    assert answer.factors == [p, q]


def test_a_miss_is_not_found_and_a_crippled_model_misses():
    answer = fj.factor_integer(603329, primes=range(100, 200), factors=2, max_steps=20)
    assert not answer.solved and answer.factors == [603329] and "not found" in str(answer)
    assert not fj.factor_integer(603329, dim=4, max_steps=1).solved


@pytest.mark.parametrize(
    "call",
    [
        lambda: fj.factor_integer(10**30),
        lambda: fj.factor_integer(10**15, primes="all"),
        lambda: fj.subset_sum(range(1, 200), 5),
        lambda: fj.subset_sum([2**i for i in range(44)], 5, dim=2**30),
    ],
)
def test_problems_past_the_limits_are_refused_with_their_memory(call):
    with pytest.raises(ValueError, match="of memory"):
        call()


def test_figure_3():
    items = [3, 7, 8, 17, 22, 33]
    runs = [fj.subset_sum(items, 42, form="paper", dim=50, key=seed) for seed in range(40)]
    assert sum(run.items == [3, 17, 22] for run in runs) >= 38
    assert runs[0].confidence.shape == (401, 6) and abs(runs[0].confidence[0]).max() < 0.05


@pytest.mark.parametrize(
    ("items", "target", "nonempty"),
    [
        ([267, 493, 869, 961, 1000, 1153, 1246, 1598, 1766, 1922], 5842, False),
        ([-7, -3, -2, 9000, 5, 8], 0, True),
        ([4, 0, 9], 0, True),
        ([4, 1, 9], 0, True),
        ([5, 5, 5, 5], 15, False),
        ([2**60 + 3**i for i in range(10)], 3 * 2**60 + 3 + 27 + 3**9, False),
        ([2, 4, 6, 8], 7, False),
        ([7], 7, False),
    ],
)
def test_subset_sum_agrees_with_brute_force(items, target, nonempty):
    subsets = (c for k in range(nonempty, len(items) + 1) for c in itertools.combinations(items, k))
    answer = fj.subset_sum(items, target, nonempty=nonempty)
    assert answer.solved == any(sum(subset) == target for subset in subsets)
    if answer.solved:
        assert sum(items[place] for place in set(answer.positions)) == sum(answer.items) == target
        assert answer.items or not nonempty
    else:
        assert "not found" in str(answer)
