"""The hierarchical resonator against template matching. Usage: python benchmarks/vision.py"""

import itertools
import sys
from pathlib import Path

import numpy as np
from common import race, report
from scipy import fft

import foamjax as fj
from foamjax.support.lanes import in_lanes

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import rotated_scenes as example  # noqa: E402

SIDE, SCENES, CHUNK = example.SIDE, 64, 104


class TemplateMatcher:
    """Correlates an image's brightest channel with every letter, angle and scale, by FFT. It takes
    the best match, fits its colour, subtracts it, and goes on."""

    def __init__(self, angles=48, scales=9):
        grid = np.arange(angles) * 360 / angles, example.LETTERS, np.geomspace(0.7, 1.4, scales)
        self.poses = list(itertools.product(*grid))
        inks = [example.draw(letter, angle=a, scale=s) for a, letter, s in self.poses]
        inks = np.fft.ifftshift(np.array(inks, np.float32), (1, 2))
        self.inks = inks / np.linalg.norm(inks, axis=(1, 2), keepdims=True)
        self.spectra = fft.rfft2(self.inks).conj()

    def __call__(self, image, objects):
        image, found, colours = image.astype(np.float32), [], np.array(example.CHANNELS)
        for _ in range(objects):
            spectrum = fft.rfft2(image.max(-1))
            peaks = [
                fft.irfft2(self.spectra[n : n + CHUNK] * spectrum, overwrite_x=True).max((1, 2))
                for n in range(0, len(self.poses), CHUNK)
            ]
            best = np.concatenate(peaks).argmax()
            y, x = divmod(fft.irfft2(self.spectra[best] * spectrum).argmax(), SIDE)
            ink = np.roll(self.inks[best], (y, x), (0, 1))
            amounts = np.tensordot(ink, image, 2)
            colour = np.argmax(colours @ amounts / np.linalg.norm(colours, axis=1))
            image = image - ink[..., None] * amounts
            found.append((x, y, list(example.COLOURS)[colour], *self.poses[best]))
        return found


def main():
    (encoder, books, model), matcher, rows = example.architecture(0), TemplateMatcher(), []

    def ours(images, objects):
        queries, options = encoder(images), {"model": model, "max_steps": 200}
        if objects == 1:
            found = fj.factorize(queries, books, **options).indices[:, None]
        else:
            results = fj.decompose(queries, books, objects=objects, weights="positive", **options)
            found = [result.indices for result in results]
        return [fj.refine(q, books, own, model=model) for q, own in zip(queries, found)]

    def theirs(images, objects):
        return in_lanes(lambda image, _: matcher(image, objects), images, 2)

    for objects in (1, 3):
        truths, images = example.random_scenes(np.random.default_rng(1), SCENES, objects)
        runs = {f.__name__: lambda f=f: f(images, objects) for f in (ours, theirs)}  # noqa: B023
        for name, (first, seconds, found) in race(runs, 1).items():
            pairs = ((own, true) for own, truth in zip(found, truths) for true in truth)
            right = np.mean([any(example.matches(f, true) for f in own) for own, true in pairs])
            times = {"ms a scene": 1e3 * seconds / SCENES, "compiling s": first - seconds}
            rows.append({"objects": objects, "method": name, "right": right} | times)
    report(f"{SCENES} scenes, both told the count", rows)


if __name__ == "__main__":
    main()
