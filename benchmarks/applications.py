"""Integer factorization and subset sum.

Usage: python benchmarks/applications.py [commands] [integers] [subsets]
"""

import random

import numpy as np
import sympy
from common import cold_command, report, run_parts, timed

import foamjax as fj

# John Burkardt's test instances, from his SUBSET_SUM data set.
BURKARDT = {
    53: "15 22 14 26 32 9 16 8",
    5842: "267 493 869 961 1000 1153 1246 1598 1766 1922",
    2463098: "518533 1037066 2074132 1648264 796528 1593056 686112 1372224 244448 488896 977792 "
    "1955584 1411168 322336 644672 1289344 78688 157376 314752 629504 1259008",
}


def commands():
    lines = [
        "factor 603329",
        "factor 603329 --primes all",
        "factor 9999998",
        f"factor {48611 * 99991}",
        *(f"subset-sum {target} {items}" for target, items in BURKARDT.items()),
    ]
    rows = [{"command": line[:40], **cold_command(line)} for line in lines]
    report("Whole commands, with an empty compilation cache", rows)


def summary(label, runs):
    seconds, right = np.transpose(runs)
    times = {"median s": np.median(seconds), "longest s": seconds.max()}
    return {"problems": label, "right": f"{right.sum():.0f} of {len(runs)}", **times}


def integers():
    def run(n):
        seconds, answer = timed(lambda: fj.factor_integer(n))
        return seconds, answer.solved and answer.factors == sympy.factorint(n, multiple=True)

    rng = random.Random(2027)
    prime = lambda: sympy.nextprime(rng.randrange(31700, 99990))
    small = summary("below 10^7", [run(rng.randrange(2, 10**7)) for _ in range(300)])
    large = summary("balanced, ten digits", [run(prime() * prime()) for _ in range(20)])
    report("Integers, checked against sympy", [small, large])


def planted(count, bits, seed):
    rng = random.Random(seed)
    items = [rng.getrandbits(bits) for _ in range(count)]
    target = sum(rng.sample(items, count // 2))
    seconds, answer = timed(lambda: fj.subset_sum(items, target, key=seed))
    return seconds, answer.solved and sum(answer.items) == target


def subsets():
    for count, bits, tries in ((28, 50, 40), (40, 12, 5), (36, 50, 20)):
        runs = [planted(count, bits, seed) for seed in range(tries)]
        report("Planted subset sums", [summary(f"{count} items of {bits} bits", runs)])


if __name__ == "__main__":
    run_parts(commands, integers, subsets)
