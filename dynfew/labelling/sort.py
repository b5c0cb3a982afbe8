"""Copies photos into folders by a gallery's answers. It never moves or overwrites a file."""

import collections
import contextlib
import errno
import functools
import io
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from dynfew.errors import DynfewError, log, some
from dynfew.gallery.answers import Prediction
from dynfew.images import reading
from dynfew.images.reading import File, ImageLike, Region
from dynfew.labelling.copying import Copier
from dynfew.sources.labels import DEFECTS_FOLDER, UNKNOWN_FOLDER, UNSURE_FOLDER, folder_names
from dynfew.sources.walking import files_in


def files_outside(output: Path, given: Sequence[ImageLike]) -> list[File]:
    """What an earlier run copied is not sorted again."""
    files: list[File] = []
    for image in given:
        if not isinstance(image, str | os.PathLike):
            raise DynfewError("only files can be sorted")
        if not _is_inside(Path(image), output):
            files.append(image if isinstance(image, Region) else Path(image))
    if not files:
        raise DynfewError(f"there are no photos outside {output}: choose another output")
    return files


def folder_for(answer: Prediction, names: dict[str, str], min_probability: float | None) -> str:
    """`names` are the folders of the labels."""
    is_sure = answer.verdict != "unsure"
    if min_probability is not None:
        is_sure = bool(answer.product) or (answer.probability or 0) >= min_probability
    if not answer.known:
        return f"{DEFECTS_FOLDER}/{names[str(answer.label)]}" if answer.product else UNKNOWN_FOLDER
    return names[str(answer.label)] if is_sure else UNSURE_FOLDER


class Sorter:
    def __init__(self, output: Path, labels: Sequence[str], min_probability: float | None) -> None:
        self._output, self._names, self._least = output, folder_names(labels), min_probability
        self._copier = Copier()
        self._handled: set[Path] = set()
        self._stayed: list[str] = []
        self._earlier: dict[str, list[Path]] = {}  # the files in class folders, by `_unnumbered`
        for name, above in itertools.product(self._names.values(), ("", DEFECTS_FOLDER)):
            for file in (output / above / name).glob("*.*"):
                self._earlier.setdefault(_unnumbered(file.name), []).append(file)
        self._digests = functools.cache(self._earlier_by_digest)

    def copy_all(self, answered: Iterable[tuple[File, Prediction]]) -> dict[str, int]:
        """The number of photos for each folder."""
        counts = collections.Counter[str]()
        for file, answer in answered:
            self._handled.add(Path(file))
            if answer.error:
                log.error(f"cannot read {answer.path}: {answer.error}")
            elif folder := self.copy(file, folder_for(answer, self._names, self._least)):
                counts[folder] += 1
        if [*counts] == [UNSURE_FOLDER]:
            log.info("no photo is sure: --min_probability=0 sorts each by its best class")
        if self._stayed:
            log.warning(
                f"{len(self._stayed)} photo(s) are in another class's folder already, and stay "
                f"there: {some(self._stayed, 3)}"
            )
        return dict(sorted(counts.items()))

    def copy(self, file: File, folder: str) -> str | None:
        """Gives the copy's folder, or None if it has failed."""
        try:
            return self._copy(file, folder)
        except (OSError, reading.UnreadableImageError) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EROFS):
                raise  # Every other file would fail too.
            log.error(f"cannot copy {file} into {folder}: {error}")
        return None

    def count_left(self, folders: Iterable[Path]) -> None:
        """Says what these folders hold that was not copied."""
        files = (file for folder in folders for file in files_in(folder))
        left = [str(x) for x in files if x not in self._handled and not _is_inside(x, self._output)]
        if left:
            log.warning(f"{len(left)} other file(s) were not copied: {some(left, 3)}")

    def _copy(self, file: File, folder: str) -> str:
        """A copy that the user has moved to a class is not made again."""
        source, data, name = Path(file), reading.encoded(file), Path(file).name
        if isinstance(file, Region):
            reading.decode(data).save(buffer := io.BytesIO(), "PNG")
            data, name = buffer.getvalue(), f"{source.stem}.png"
        copies = self._digests(_unnumbered(name)).get(reading.digest(data), [])
        if copies and self._output / folder not in [copy.parent for copy in copies]:
            self._stayed.append(str(copies[0]))
            return copies[0].parent.relative_to(self._output).as_posix()
        photo = None if isinstance(file, Region) else source
        self._handled.update(self._copier.put(data, self._output / folder / name, photo))
        return folder

    def _earlier_by_digest(self, name: str) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for file in self._earlier.get(name, ()):
            with contextlib.suppress(OSError):
                found.setdefault(reading.digest(file.read_bytes()), []).append(file)
        return found


def _unnumbered(name: str) -> str:
    return re.sub(r"(-\d+)+(?=\.\w+$)", "", name)


def _is_inside(file: Path, folder: Path) -> bool:
    return file.parent.resolve().is_relative_to(folder.resolve())
