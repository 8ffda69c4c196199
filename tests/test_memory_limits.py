"""Encoders and problem generators refuse what would not fit in memory, before they allocate it."""

import numpy as np
import pytest

import foamjax as fj
from foamjax.problems.sums import SumShape

OVERSIZED = {
    "Residue": lambda: fj.Residue(0, 10**7, (5, 7)),
    "Residue.codebooks": lambda: fj.Residue(0, 1000, (4999, 4993)).codebooks(),
    "Residue.decode": lambda: fj.Residue(0, 1000, (4999, 4993)).decode(np.ones(1000)),
    "Residue call": lambda: fj.Residue(0, 8, (5, 7))(range(10**30)),
    "FractionalPower": lambda: fj.FractionalPower(0, 10**4, inputs=10**4),
    "FractionalPower.codebook": lambda: fj.FractionalPower(0, 8).codebook(range(10**30)),
    "Logarithmic": lambda: fj.Logarithmic(0, 10**7, 1),
    "Logarithmic.codebook": lambda: fj.Logarithmic(0, 8, 1).codebook(range(1, 10**30)),
    "colours": lambda: fj.ImageEncoder(0, (32, 32, 3), 1).colours(np.ones((10**4, 3))),
    "shapes": lambda: fj.ImageEncoder(0, (32, 32, 3), 1).shapes(np.ones((10**4, 1, 1))),
    "Codebook.random": lambda: fj.Codebook.random(0, 5000, 1000),
    "from_bits": lambda: fj.from_bits(np.zeros(2 * 10**6, np.uint8), packed=True),
    "compose": lambda: fj.compose(None, [np.ones((1, 1000))], np.zeros((20_000, 1), int)),
    "random_problem": lambda: fj.random_problem(0, 8, 2, 10**30),
    "residue_problem": lambda: fj.residue_problem(0, 10**7, 5),
    "sums": lambda: SumShape(1000, 2, 2, 1).draw(np.random.default_rng(0), 10**4),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_oversized_request_is_refused(monkeypatch, name):
    monkeypatch.setattr("foamjax.support.device.device_memory", lambda: 10**8)
    with pytest.raises(ValueError, match="needs about .* of memory"):
        OVERSIZED[name]()


def test_residue_problem_refuses_too_many_factors():
    with pytest.raises(ValueError, match="up to 32,768"):
        fj.residue_problem(0, 8, 5, 10**12)
