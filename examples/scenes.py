"""Finds the colour, letter and position of each object in an image, from its pixels.

Encoding an image takes its Fourier transform, so an object's code is the product of its colour's,
its letter's and its position's. Usage: python examples/scenes.py [--small]
"""

import itertools
import string
import sys

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

import foamjax as fj

SIDE = 56
COLOURS = np.array(list(itertools.product((0, 1), repeat=3))[1:], float)
COLOUR_NAMES = ["blue", "green", "cyan", "red", "magenta", "yellow", "white"]


def draw_letter(letter):
    image, font = (
        Image.new("L", (SIDE, SIDE)),
        ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 24),
    )
    ImageDraw.Draw(image).text((SIDE // 2, SIDE // 2), letter, 255, font, anchor="mm")
    return np.asarray(image) / 255


LETTERS = np.stack([draw_letter(letter) for letter in string.ascii_uppercase])


def architecture(key):
    """An encoder of images, and the four codebooks."""
    encoder = fj.ImageEncoder(key, (SIDE, SIDE, 3), band=0.3, emphasis=0.75)
    return encoder, {
        "colour": encoder.colours(COLOURS, COLOUR_NAMES),
        "letter": encoder.shapes(LETTERS, string.ascii_uppercase),
        **encoder.positions(),
    }


def render(objects):
    """Letters wrap around the edges."""
    moved = (np.roll(LETTERS[s], (y - SIDE // 2, x - SIDE // 2), (0, 1)) for _, s, x, y in objects)
    return np.max([ink[..., None] * COLOURS[own[0]] for ink, own in zip(moved, objects)], 0)


def main(small=False):
    rng = np.random.default_rng(0)
    encode, codebooks = architecture(0)
    figure, rows = plt.subplots(2, 4, figsize=(10, 6), layout="constrained")
    shares = {}
    for count, axes in zip((1, 3), rows):
        scenes = rng.integers([7, 26, SIDE, SIDE], size=(4 if small else 200, count, 4))
        queries = encode([render(scene) for scene in scenes])
        results = fj.decompose(queries, codebooks, max_steps=400, min_weight=0.5)
        hits = [o in r.indices.tolist() for s, r in zip(scenes.tolist(), results) for o in s]
        shares[f"found of {count}"] = float(np.mean(hits))
        shares[f"extra with {count}"] = (sum(map(len, results)) - sum(hits)) / len(scenes)
        for ax, scene, result in zip(axes, scenes, results):
            ax.imshow(render(scene))
            ax.set_title(
                "\n".join("{} {} at {:g}, {:g}".format(*o) for o in result.labels), fontsize=9
            )
    figure.savefig("scenes.png", dpi=90)
    return shares


if __name__ == "__main__":
    print(main(small="--small" in sys.argv))
