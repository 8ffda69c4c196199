"""Finds the letter, colour, position, angle and size of each object in an image.

Usage: python examples/rotated_scenes.py [--small]
"""

import itertools
import string
import sys

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

import foamjax as fj

SIDE, LETTERS = 64, string.ascii_uppercase
CHANNELS = list(itertools.product((0, 1), repeat=3))[1:]
COLOURS = dict(zip(["blue", "green", "cyan", "red", "magenta", "yellow", "white"], CHANNELS))
FINE = 4
"""Letters are drawn this many times larger, then reduced."""


def glyph(letter):
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 24 * FINE)
    image, middle = Image.new("L", (SIDE * FINE, SIDE * FINE)), SIDE * FINE // 2
    ImageDraw.Draw(image).text((middle, middle), letter, 255, font, anchor="mm")
    return image, np.array(ndimage.center_of_mass(np.asarray(image)))[::-1] + 0.5


GLYPHS = {letter: glyph(letter) for letter in LETTERS}


def draw(letter, x=SIDE // 2, y=SIDE // 2, angle=0, scale=1):
    """A grey picture of the letter, with its centroid at (x, y)."""
    (image, centroid), turn = GLYPHS[letter], np.exp(1j * np.radians(angle)) / scale
    matrix = np.array([[turn.real, -turn.imag], [turn.imag, turn.real]])
    offset = centroid - matrix @ (np.array([x, y]) + 0.5) * FINE
    moved = image.transform(image.size, Image.AFFINE, np.c_[matrix, offset].ravel(), Image.BILINEAR)
    return np.asarray(moved.reduce(FINE)) / 255


def architecture(key):
    """An encoder of images, the six codebooks, and the network."""
    encoder = fj.ImageEncoder(key, (SIDE, SIDE, 3))
    polar = fj.LogPolar(encoder, radius=12, scales=(0.7, 1.4))
    codebooks = {
        **encoder.positions(step=0.5),
        "colour": encoder.colours(CHANNELS, COLOURS),
        "rotation": polar.rotations(72),
        "shape": polar.shapes([draw(letter) for letter in LETTERS], LETTERS).whitened(0.5),
        "scale": polar.scales(15),
    }
    return encoder, codebooks, fj.HierarchicalResonator(polar)


def random_object(rng):
    """Its labels, in the codebooks' order, and its picture. It may overlap others, but no edge."""
    letter, colour = rng.choice(list(LETTERS)), rng.choice(list(COLOURS))
    angle, scale = rng.uniform(0, 360), 0.7 * 2 ** rng.random()
    while True:
        x, y = rng.uniform(0, SIDE, 2)
        ink = draw(letter, x, y, angle, scale)
        if not (ink[[0, -1]].any() or ink[:, [0, -1]].any()):
            return (x, y, colour, angle, letter, scale), ink[..., None] * COLOURS[colour]


def random_scenes(rng, scenes, objects):
    drawn = [list(zip(*(random_object(rng) for _ in range(objects)))) for _ in range(scenes)]
    return [truth for truth, _ in drawn], np.array([np.max(layers, 0) for _, layers in drawn])


def matches(found, true):
    """Within 1.5 pixels, 10° and 10%. Some letters look the same after half a turn."""
    (x, y, colour, angle, letter, scale), period = true, 180 if true[4] in "HINOSXZ" else 360
    return (
        (found[2], found[4]) == (colour, letter)
        and np.hypot(found[0] - x, found[1] - y) <= 1.5
        and abs((found[3] - angle + period / 2) % period - period / 2) <= 10
        and abs(found[5] / scale - 1) <= 0.1
    )


def main(small=False, seed=0):
    rng, count = np.random.default_rng(seed), 4 if small else 200
    encoder, codebooks, model = architecture(seed)
    top, middle, bottom = plt.figure(figsize=(11, 8), layout="constrained").subfigures(3)

    truths, images = random_scenes(rng, count, 1)
    queries = encoder(images)
    result = fj.factorize(queries, codebooks, model=model, max_steps=200)
    poses = [fj.refine(q, codebooks, own, model=model) for q, own in zip(queries, result.indices)]
    right = np.array([matches(pose, true) for pose, (true,) in zip(poses, truths)])
    trial = fj.solve(model, queries[0], codebooks, max_steps=8, record="overlaps")
    fj.plot.overlap_maps(trial.recording, axes=middle.subplots(1, 6))
    ax = fj.plot.accuracy_by_margin(result.margin, right, "by margin", ax=bottom.subplots())
    fj.plot.accuracy_by_margin(result.similarity, right, "by similarity", ax=ax)

    truths, images = random_scenes(rng, count, 3)
    queries, known = encoder(images), {"weights": "positive", "min_weight": 0.5}
    results = fj.decompose(queries, codebooks, model=model, max_steps=200, **known)
    poses = [fj.refine(q, codebooks, r.indices, model=model) for q, r in zip(queries, results)]
    hits = [any(matches(p, t) for p in own) for own, truth in zip(poses, truths) for t in truth]
    for ax, image, found in zip(top.subplots(1, 3), images, results):
        rebuilt = encoder.decode(found.weights @ fj.compose(model, codebooks, found.indices))
        title = ", ".join(f"{labels[2]} {labels[4]}" for labels in found.labels)
        fj.plot.reconstruction(image, rebuilt, ax=ax).set_title(title)
    plt.savefig("rotated_scenes.png", dpi=90)
    wrong = 1 - sum(hits) / sum(map(len, results))
    shares = {"one object": right.mean(), "three objects": np.mean(hits), "wrong of three": wrong}
    return {name: float(share) for name, share in shares.items()}


if __name__ == "__main__":
    print(main(small="--small" in sys.argv))
