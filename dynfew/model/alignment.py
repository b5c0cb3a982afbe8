"""Lays one miniature over another, however it was mirrored, turned, cropped or relit.

A search over a grid of movements gives a start, and Lucas and Kanade's method refines it to any
affine one. Places are complex numbers, in pixels from the middle of the image.
"""

import numpy as np

from dynfew.base.arrays import unit
from dynfew.images.miniature import SIDE

_MIDDLE = (SIDE - 1) / 2
_TURNS, _STEPS = 36, 4


def _square(steps: np.ndarray) -> np.ndarray:
    return (1j * steps[:, None] + steps).ravel()


def _turned(places: np.ndarray) -> np.ndarray:
    """[72, n]: every 10°, plain and mirrored."""
    turned = np.exp(2j * np.pi * np.arange(_TURNS) / _TURNS)[:, None] * places
    return np.concat([turned, turned.conj()])


_PIXELS = _square(np.arange(SIDE) - _MIDDLE)
# The search compares only a disc in the middle, which stays in view however an image is turned.
_DISC = np.array([x for x in _square(np.arange(-8, 9, 1.6)) if abs(x) <= 8.5])
_SCALES, _SHIFTS = (
    x.reshape(-1, 1) for x in np.meshgrid([1, 0.87, 0.75], _square(np.arange(-3, 4)))
)
_AFFINE = np.stack([_PIXELS.real, _PIXELS.imag, np.ones(SIDE**2)]).astype(np.float32)


def detail(miniatures: np.ndarray) -> np.ndarray:
    """A difference of Gaussians [N, G, G, 3], which a change of light only scales."""
    planes, gaps = (
        miniatures.astype("f4").transpose(0, 3, 1, 2),
        np.arange(SIDE)[:, None] - np.arange(SIDE),
    )
    kernels = (np.exp(-((gaps / width) ** 2) / 2, dtype=np.float32) for width in (0.7, 2))
    fine, coarse = (x @ planes @ x.T for x in (x / x.sum(1, keepdims=True) for x in kernels))
    return np.ascontiguousarray((fine - coarse).transpose(0, 2, 3, 1))


def roughness(images: np.ndarray) -> np.ndarray:
    """Each `detail`'s relative curvature [N]. What resampling loses of it is in proportion."""
    inner = images[:, 2:-2, 2:-2]
    curvature = sum(np.square(np.diff(inner, 2, axis)).mean((1, 2, 3)) for axis in (1, 2))
    return np.asarray(curvature / (np.square(inner).mean((1, 2, 3)) + 1e-6))


def search(images: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each `detail` [N] and its `others` [N, K]: one minus the best correlation, and where."""
    windows, found = _discs(images, _SCALES * _DISC + _SHIFTS), []
    for image, rows in zip(images, others, strict=True):
        [turned] = _discs(image[None], _turned(_DISC))
        correlations = (np.concat(windows[rows]) @ turned.T).reshape(len(rows), -1)
        found.append((1 - correlations.max(1), correlations.argmax(1)))
    distances, starts = map(np.stack, zip(*found, strict=True))
    return distances, starts


def residuals(images: np.ndarray, others: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """For P pairs from `search`: one minus their correlation [P], over all that both show."""
    window, turn = np.divmod(starts, 2 * _TURNS)
    across, down = _turned(np.array([1, 1j]))[turn].T[..., None]
    # The image's pixels, turned back and then placed in the other's window.
    places = (across.conj() * _PIXELS).real + 1j * (down.conj() * _PIXELS).real
    places = (_SCALES[window] * places + _SHIFTS[window]).astype(np.complex64)
    grey = others.mean(-1)
    layers = np.stack([grey, *np.gradient(grey, axis=(2, 1))], -1)
    for _ in range(_STEPS):
        # The rim holds whatever filled the corners of a turned photo.
        shown = np.maximum(*(np.maximum(abs(x.real), abs(x.imag)) for x in (places, _PIXELS)))
        shown = shown < _MIDDLE - 2
        seen, dx, dy = np.moveaxis(_sampled(layers, places), -1, 0) * shown
        target = images.mean(-1).reshape(-1, SIDE**2) * shown
        terms = np.concat([dx[:, None] * _AFFINE, dy[:, None] * _AFFINE, seen[:, None]], 1)
        fit = np.linalg.solve(terms @ terms.mT + 1e-3 * np.eye(7), terms @ target[..., None])
        step = (fit[:, :6, 0] / np.maximum(fit[:, 6], 0.3)).astype(np.float32)  # over the gain
        places += step[:, :3] @ _AFFINE + 1j * (step[:, 3:] @ _AFFINE)
    both = _sampled(others, places), images.reshape(-1, SIDE**2, 3)
    return np.asarray(
        1 - np.vecdot(*(unit((x * shown[..., None]).reshape(len(x), -1)) for x in both))
    )


def _discs(images: np.ndarray, places: np.ndarray) -> np.ndarray:
    found = _sampled(images.mean(-1, keepdims=True), places[None])[..., 0]
    return np.asarray(unit(found - found.mean(-1, keepdims=True)))


def _sampled(images: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Bilinearly, from images [N, G, G, c] at places [N or 1, ...]: [N, ..., c]."""
    x, y = (np.clip(v + _MIDDLE, 0, SIDE - 1.001, dtype="f4") for v in (places.real, places.imag))
    first = SIDE**2 * np.arange(len(images)).reshape(-1, *[1] * (places.ndim - 1))
    at, pixels = first + y.astype(int) * SIDE + x.astype(int), images.reshape(-1, images.shape[3])
    a, b, c, d = (pixels.take(at + step, 0) for step in (0, 1, SIDE, SIDE + 1))
    x, y = ((v - np.floor(v))[..., None] for v in (x, y))
    return np.asarray((a + (b - a) * x) * (1 - y) + (c + (d - c) * x) * y)
