"""Image files to batches of pixels, on all cores.

Pillow holds Python's lock for part of each photo's time, so threads stop scaling at about 1,700
photos a second. Beyond that, each thread hands its files to a process of its own.
"""

import contextlib
import dataclasses
import functools
import marshal
import os
import queue
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from dynfew.backbones.cache import FeatureCache, unpacked
from dynfew.base import machine
from dynfew.base.streams import chunks, map_ahead
from dynfew.errors import DynfewError
from dynfew.features import Features
from dynfew.images import decoding, reading
from dynfew.images.reading import ImageLike, UnreadableImageError

# An error stands for an image that could not even be fetched.
Source = ImageLike | UnreadableImageError
# A digest, a cache entry, a picture and an error: plain values, which can cross a pipe.
_Note = tuple[str, bytes, bytes, str | None]

# Starting the processes pays from this many images and cores on.
_MANY_IMAGES, _MANY_CORES = 1000, 4
_MOST_THREADS, _MOST_PROCESSES = 8, 32
_IMAGES_A_TASK = 16
_PIPE_BYTES = 2**20  # the most that Linux gives without privileges


class Recipe(NamedTuple):
    """What to make of each image, beside its digest."""

    size: int = 0  # pixels a side, or 0 for none
    resample: str = "bicubic"
    at_least: int | None = None  # see `decoding.read`
    picture: bool = False
    cache: str = ""  # the name of a `FeatureCache`, whose features spare an image its decoding


@dataclasses.dataclass
class Embedded:
    """One image on its way through. It ends with either `features` or an `error`."""

    digest: str = ""
    features: Features | None = None
    picture: bytes = b""
    error: str | None = None


class Loaded(NamedTuple):
    items: list[Embedded]
    parts: list[np.ndarray]  # uint8 [n, S, S, 3] each

    def new(self) -> list[Embedded]:
        """Those that have `pixels`."""
        return [item for item in self.items if not (item.error or item.features)]

    def pixels(self) -> np.ndarray:
        """uint8 [len(new), S, S, 3]."""
        return np.concat(self.parts)


def batches(
    sources: Iterable[Source], recipe: Recipe, batch: int, count: int, in_a_hurry: bool = True
) -> Iterator[Loaded]:
    """About `batch` of the sources at a time, in order, from a job of `count` in all.

    A reader that is not `in_a_hurry` is slower than threads are, and so gets no processes.
    """
    cores = machine.cores()
    in_processes = in_a_hurry and count >= _MANY_IMAGES and cores >= _MANY_CORES
    threads = min(cores, _MOST_PROCESSES if in_processes else _MOST_THREADS)
    size = max(1, min(_IMAGES_A_TASK, min(batch, count) // threads))
    size = 2 ** (size.bit_length() - 1)  # A power of two fills the usual batches exactly.
    load = functools.partial(_in_a_process if in_processes else _load, recipe)
    tasks = map_ahead(load, chunks(sources, size), 2 * max(threads, batch // size), threads)
    for some in chunks(tasks, -(-batch // size)):
        items = [
            Embedded(digest, unpacked(entry) if entry else None, picture, error)
            for notes, _ in some
            for digest, entry, picture, error in notes
        ]
        yield Loaded(items, [pixels for _, pixels in some])


def _load(recipe: Recipe, sources: Sequence[Source]) -> tuple[list[_Note], np.ndarray]:
    cache, notes, rows = FeatureCache(recipe.cache), [], list[np.ndarray]()

    def use(needs_pixels: bool, image: Image.Image) -> bytes:
        picture = reading.picture(image) if recipe.picture else b""
        if needs_pixels:
            rows.append(reading.pixels(image, recipe.size, recipe.resample))
        return picture

    for source in sources:
        try:
            if isinstance(source, UnreadableImageError):
                raise source
            digest, picture = reading.digest(data := reading.encoded(source)), b""
            entry = cache.get(digest) if recipe.cache else b""
            if (needs_pixels := bool(recipe.size and not entry)) or recipe.picture:
                picture = decoding.read(data, recipe.at_least, functools.partial(use, needs_pixels))
            note: _Note = digest, entry, picture, None
        except UnreadableImageError as error:
            note = "", b"", b"", str(error)
        notes.append(note)
    return notes, np.array(rows, np.uint8).reshape(len(rows), recipe.size, recipe.size, 3)


@functools.cache
def _idle_processes(parent: int) -> "queue.SimpleQueue[subprocess.Popen[bytes]]":
    """For each `parent`, because a forked child must not share the pipes."""
    return queue.SimpleQueue()


def _in_a_process(recipe: Recipe, sources: Sequence[Source]) -> tuple[list[_Note], np.ndarray]:
    """A pool from a library would send all pixels through one pipe and copy them under the lock."""
    if not all(isinstance(source, str | Path | bytes) for source in sources):
        return _load(recipe, sources)
    try:
        process = _idle_processes(os.getpid()).get_nowait()
    except queue.Empty:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=machine.child_environment() | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for us. The process ends when its input closes.
            pipesize=_PIPE_BYTES,
        )
    assert process.stdin and process.stdout
    files = [source if isinstance(source, bytes) else str(source) for source in sources]
    with contextlib.suppress(BrokenPipeError, EOFError):
        process.stdin.write(marshal.dumps((os.getcwd(), (*recipe,), files)))
        process.stdin.flush()
        notes, shape = marshal.load(process.stdout)
        pixels = np.empty(shape, np.uint8)
        if process.stdout.readinto(pixels.reshape(-1)) == pixels.size:  # type: ignore[attr-defined]
            _idle_processes(os.getpid()).put(process)
            return notes, pixels
    raise DynfewError("a process that decodes photos has died, perhaps for lack of memory")


def serve() -> None:
    """Answers `_in_a_process`, until its input closes."""
    with (
        contextlib.suppress(BrokenPipeError, EOFError),
        open(sys.stdout.fileno(), "wb", closefd=False) as replies,
    ):
        while True:
            folder, recipe, files = marshal.load(sys.stdin.buffer)
            os.chdir(folder)
            notes, pixels = _load(Recipe(*recipe), files)
            replies.write(marshal.dumps((notes, pixels.shape)))
            replies.write(pixels.reshape(-1).data)
            replies.flush()
