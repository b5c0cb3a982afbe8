"""Small data made on the spot."""

import io
import subprocess
import sys
import time

import numpy as np
from PIL import Image

from dynfew.base.arrays import unit
from dynfew.features import Features
from dynfew.training.examples import Examples

TINY = {
    "backbone": "conv4",
    "width": 0.25,
    "ways": 4,
    "shots": (1, 3),
    "image_size": 20,
}


def picture(kind, variant, size=(40, 32)):
    """A colour pattern for each `kind`, of which each `variant` is a noisy view.

    Variants from 90 to 99 and from 200 on are typical ones, which any sound model names rightly.
    """
    spread = 15 if 90 <= variant < 100 or variant >= 200 else 45
    pattern = np.random.default_rng([1, kind]).uniform(0, 255, (4, 4, 3))
    noise = np.random.default_rng([2, kind, variant]).normal(0, spread, (4, 4, 3))
    coarse = Image.fromarray((pattern + noise).clip(0, 255).astype(np.uint8))
    return coarse.resize(size, Image.Resampling.BICUBIC)


def encode(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def write_classes(root, sizes, first_kind=0, first_variant=0):
    """`sizes` maps a label to its number of images."""
    for kind, (label, size) in enumerate(sizes.items(), first_kind):
        (root / label).mkdir(parents=True, exist_ok=True)
        for variant in range(first_variant, first_variant + size):
            picture(kind, variant).save(root / label / f"{variant}.png")
    return root


def clusters(counts, size=32, noise=1.0, seed=0, draw=0):
    """Unit-length rows around class centres, with an offset and nuisances, and their classes."""
    world, rng = np.random.default_rng(seed), np.random.default_rng([seed, draw + 1])
    offset, nuisance = world.normal(size=size), world.normal(size=(3, size))
    centres = np.repeat(world.normal(size=(len(counts), size)), counts, 0)
    rows = offset + centres + noise * rng.normal(size=centres.shape)
    rows += noise * 0.6 * rng.normal(size=(len(rows), 3)) @ nuisance
    return unit(rows).astype(np.float32), np.repeat(np.arange(len(counts)), counts)


def with_patches(counts, size=32, noise=1.0, seed=0, draw=0):
    """Each class has nine patches of its own, which every image shows in another order."""
    rows, owners = clusters(counts, size, noise, seed, draw)
    world, rng = np.random.default_rng([seed, 7, 7]), np.random.default_rng([seed, draw, 9])
    places = np.argsort(rng.random((len(rows), 9)))
    patches = world.normal(size=(len(counts), 9, 15))[owners[:, None], places]
    return Features(rows, patches + noise * 0.7 * rng.normal(size=patches.shape)).compact(), owners


def feature_table(counts, patches=None, **options):
    """With random `patches` of this shape."""
    tables = [clusters(counts, **options)[0]]
    if patches:
        tables.append(
            np.random.default_rng(0).integers(-127, 127, (sum(counts), *patches), np.int8)
        )
    return Examples.stacked([f"class {index}" for index in range(len(counts))], counts, *tables)


def shake(module, seed=0):
    """Moves every weight off its start, where zeros would hide faults."""
    rng = np.random.default_rng(seed)
    for variable in module.trainable_variables:
        variable.assign_add(np.float32(rng.normal(0, 0.05, variable.shape)))
    return module


def as_flags(settings):
    return [
        f"--{name}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
        for name, value in settings.items()
    ]


def command_line(*words):
    return [sys.executable, "-m", "dynfew", *map(str, words)]


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def wait_for(path, *processes):
    deadline = time.monotonic() + 240
    while not path.exists():
        assert time.monotonic() < deadline and all(p.poll() is None for p in processes)
        time.sleep(0.01)


def same_weights(found, expected, tolerance=0):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 0, tolerance, err_msg=name)
