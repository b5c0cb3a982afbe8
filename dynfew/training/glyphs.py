"""The demo's data: invented characters, each written a few times by an unsteady hand."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

_CHARACTERS = 300
_SIZE, _FINER = 48, 3  # Drawn larger and reduced, for smooth edges.
# A stroke is a cubic Bézier curve: these weights of its four control points trace it.
_ALONG = np.linspace(0, 1, 16)[:, None]
_CURVE = _ALONG ** np.arange(4) * (1 - _ALONG) ** np.arange(4)[::-1] * [1, 3, 3, 1]


def write_glyphs(folder: Path, seed: int = 0) -> None:
    """Writes class folders of 3 to 24 images under train/ and, for a fifth of them, test/."""
    rng = np.random.default_rng(seed)
    for index in range(_CHARACTERS):
        strokes = rng.uniform(-0.4, 0.4, (rng.integers(2, 5), 4, 2))
        class_folder = folder / ("train" if index % 5 else "test") / f"character {index:03}"
        class_folder.mkdir(parents=True, exist_ok=True)
        for number in range(rng.integers(3, 25)):
            _written(strokes, rng).save(class_folder / f"{number:02}.png")


def _written(strokes: np.ndarray, rng: np.random.Generator) -> Image.Image:
    """Black on white, from control points [strokes, 4, 2] around 0."""
    slant = np.eye(2) + rng.uniform(-0.12, 0.12, (2, 2))
    points = _CURVE @ (strokes + rng.normal(0, 0.04, strokes.shape)) @ slant + 0.5
    canvas, width = Image.new("L", (_FINER * _SIZE,) * 2, 255), int(rng.integers(6, 11))
    for stroke in points * canvas.width:
        ImageDraw.Draw(canvas).line(stroke.ravel().tolist(), 0, width, "curve")
    return canvas.reduce(_FINER)
