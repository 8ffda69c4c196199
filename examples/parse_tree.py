"""Reads every leaf of a binary tree, and its path, from one vector.

A leaf is its symbol bound to a role for each turn: left or right, permuted once per level.
Usage: python examples/parse_tree.py [--small]
"""

import string
import sys

import matplotlib.pyplot as plt
import numpy as np

import foamjax as fj

DIM, DEPTH, LEAVES = 2048, 5, 8
SYMBOLS = fj.Codebook.random(0, 26, DIM, labels=string.ascii_lowercase)
# The identity is the turn not taken, below a leaf.
TURNS = fj.Codebook([*fj.Codebook.random(1, 2, DIM), np.ones(DIM)], ["L", "R", ""])
CODEBOOKS = [SYMBOLS, *[TURNS] * DEPTH]
LEAF = fj.Network(
    [fj.Binding(maps={level: fj.Permutation(level) for level in range(1, DEPTH + 1)})]
)


def encode(tree):
    words = ([symbol, *path, *[""] * (DEPTH - len(path))] for path, symbol in tree.items())
    indices = [[book.labels.index(word) for book, word in zip(CODEBOOKS, row)] for row in words]
    return fj.compose(LEAF, CODEBOOKS, indices).sum(0)


def random_tree(rng):
    paths = [""]
    while len(paths) < LEAVES:
        path = rng.choice([p for p in paths if len(p) < DEPTH])
        paths = [*(p for p in paths if p != path), f"{path}L", f"{path}R"]
    tree = {path: rng.choice(list(string.ascii_lowercase)) for path in paths}
    return tree if max(map(len, paths)) == DEPTH else random_tree(rng)


def draw(tree, ax):
    def place(path):
        return sum((1 if turn == "R" else -1) * 0.55**i for i, turn in enumerate(path)), -len(path)

    for path, symbol in tree.items():
        ax.plot(*zip(*(place(path[:i]) for i in range(len(path) + 1))), color="grey")
        ax.text(*place(path), symbol, ha="center", bbox={"boxstyle": "circle", "fc": "white"})
    ax.set_axis_off()


def main(small=False):
    rng = np.random.default_rng(0)
    trees = [random_tree(rng) for _ in range(4 if small else 500)]
    found = fj.decompose(list(map(encode, trees)), CODEBOOKS, model=fj.Exhaustive(LEAF))
    parsed = [{"".join(path): symbol for symbol, *path in each.labels} for each in found]

    figure, axes = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    for ax, tree, title in zip(axes, (trees[0], parsed[0]), ("encoded", "parsed from one vector")):
        draw(tree, ax)
        ax.set_title(title)
    figure.savefig("parse_tree.png", dpi=90)
    return {"wholly right": float(np.mean([a == b for a, b in zip(trees, parsed)]))}


if __name__ == "__main__":
    print(main(small="--small" in sys.argv))
