"""Names photos one by one as they are found, for jobs too large to list first."""

import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, cast

from dynfew.base.streams import as_they_come, map_ahead
from dynfew.errors import DynfewError
from dynfew.images import reading
from dynfew.images.reading import Box, File, ImageLike, Region
from dynfew.sources import buckets, inputs
from dynfew.sources.inputs import Images
from dynfew.sources.layout import Layout
from dynfew.sources.walking import walk

STANDARD_INPUT = "-"


class Photo(NamedTuple):
    path: str  # or an address in a bucket
    box: Box | None = None
    version: str = ""  # It changes when the file is replaced.

    def image(self, folder: str = "") -> ImageLike:
        """A relative path starts at `folder`. An object in a bucket is fetched."""
        if buckets.is_remote(self.path):
            return buckets.fetched(self.path)
        path = os.path.join(folder, self.path)
        return Region(Path(path), self.box) if self.box else path


def is_streamed(given: object) -> bool:
    return buckets.is_remote(given) or (isinstance(given, str) and given == STANDARD_INPUT)


def photos_in(images: Images, layout: Layout, in_order: bool) -> Iterator[Photo]:
    """Unless they must come `in_order`, a folder's photos come as the system lists them."""
    opened = functools.partial(_opened, layout=layout, in_order=in_order)
    if isinstance(images, Iterator):
        return itertools.chain.from_iterable(map(opened, images))
    # All are opened first, so that a slip in any shows before an earlier job's rows are replaced.
    return itertools.chain(*map(opened, inputs.one_by_one(images)))


def with_versions(photos: Iterable[Photo]) -> Iterator[Photo]:
    """A bucket's listing gives them. An object that was named by itself costs a request."""

    def look_up(photo: Photo) -> Photo:
        if buckets.is_remote(photo.path):
            return photo._replace(version=photo.version or buckets.etag(photo.path))
        with contextlib.suppress(OSError):
            status = os.stat(photo.path)
            return photo._replace(version=f"{status.st_size} {status.st_mtime_ns}")
        return photo

    for some in as_they_come(photos, 256):
        is_slow = any(buckets.is_remote(photo.path) and not photo.version for photo in some)
        yield from map_ahead(look_up, some, 32, 32) if is_slow else map(look_up, some)


def _opened(given: ImageLike, layout: Layout, in_order: bool) -> Iterable[Photo]:
    """It fails at once if there is nothing to read. Long listings stay lazy."""
    if not isinstance(given, str | os.PathLike):
        raise DynfewError("only files can be named in a job: give paths")
    if given == STANDARD_INPUT:
        return map(Photo, _standard_input())
    if buckets.is_remote(given):
        listing = functools.partial(_objects, str(given))
    elif os.path.isdir(given) and not (in_order or layout.get("split")):
        listing = functools.partial(_files, Path(given))
    else:
        files = cast(list[File], inputs.unlabelled([given], layout))
        return [Photo(os.fspath(x), x.box if isinstance(x, Region) else None) for x in files]
    # A listing that is begun holds its folder open, and there may be thousands of them.
    if next(listing(), None) is None:
        raise DynfewError(f"{given} holds no images")
    return listing()


def _objects(address: str) -> Iterator[Photo]:
    return (Photo(name, None, etag) for name, etag in buckets.images_under(address))


def _files(folder: Path) -> Iterator[Photo]:
    files = (x for x in walk(folder) if x.suffix.lower() not in reading.RAW_SUFFIXES)
    return (Photo(str(file)) for file in files if reading.is_image(file))


def _standard_input() -> Iterator[str]:
    # Python aborts at its exit if a thread is still waiting in `sys.stdin` itself.
    with open(sys.stdin.fileno(), "rb", closefd=False) as lines:
        yield from filter(str.strip, map(_path_on, lines))


def _path_on(line: bytes) -> str:
    if b"\0" in line:
        raise DynfewError("the list must be UTF-8 text with one path on each line, and has a NUL")
    return os.fsdecode(line.rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf"))
