"""Which examples a sync drops: those whose source is really there, and really lacks them."""

import collections
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from dynfew.errors import DynfewError, some
from dynfew.gallery.store.records import STRANGERS, StoredExample
from dynfew.images import reading
from dynfew.sources.inputs import LabelledImage, Source
from dynfew.sources.labels import as_text
from dynfew.sources.walking import holds_images

Relabelled = Sequence[tuple[StoredExample, LabelledImage]]


def require_related(
    examples: Sequence[StoredExample], sources: Sequence[Source], force: bool
) -> None:
    """Refuses a source that cannot be the one that the gallery mirrors."""
    digests = {example.digest for example in examples}
    for source in sources:
        if all(image.error for image in source.images):
            first = source.images[0]
            raise DynfewError(
                f"nothing was synced: none of the {len(source.images)} image(s) of "
                f"{source.path or 'the source'} can be read ({first.name}: {first.error})"
            )
    related = any(image.digest in digests for s in sources for image in s.images) or any(
        _origins(examples, sources)
    )
    if examples and not related and not force and any(s.label is None for s in sources):
        raise DynfewError(
            f"nothing was synced: none of the gallery's {len(examples)} example(s) is in "
            f"{some([str(s.path) for s in sources])}, or came from there. If that is the right "
            "place, enrol it without --sync, or give --force"
        )


def missing(
    examples: Sequence[StoredExample], sources: Sequence[Source]
) -> tuple[list[StoredExample], list[str]]:
    """The examples to drop, and a line for each class that keeps some despite their absence."""
    images = [image for source in sources for image in source.images]
    present = {image.digest for image in images if not image.error}
    may_be_damaged = _among_the_damaged(examples, images)
    dropped: dict[int, StoredExample] = {}
    kept: dict[int, tuple[str, str]] = {}
    for example, source in _origins([x for x in examples if x.digest not in present], sources):
        # Only its label file can lack an example that one has listed.
        if source.label not in (None, example.label) or (example.listed_in and not source.is_list):
            continue
        if may_be_damaged(example):
            kept[example.id] = example.label, "a file that cannot be read may be one of them"
        elif reason := _out_of_reach(Path(str(example.path)), example.digest, source):
            kept[example.id] = example.label, reason
        else:
            dropped[example.id] = example
    notes = [
        f"kept {count} example(s) of {label!r}: {reason}"
        for (label, reason), count in collections.Counter(kept.values()).items()
    ]
    return [example for example in dropped.values() if example.id not in kept], notes


def large_loss(
    examples: Sequence[StoredExample], dropped: Sequence[StoredExample], offered: set[str]
) -> str | None:
    """Describes a loss that needs `--force`. The classes in `offered` live on in any case."""
    sizes, losses = (collections.Counter(e.label for e in each) for each in (examples, dropped))
    whole = [f"{x!r} ({n})" for x, n in losses.items() if n == sizes[x] and x not in offered]
    if not whole and 2 * len(dropped) <= len(examples):
        return None
    classes = f", with {len(whole)} whole class(es): {some(whole)}" if whole else ""
    return f"this sync drops {len(dropped)} of {len(examples)} example(s){classes}"


def large_merge(examples: Sequence[StoredExample], relabelled: Relabelled) -> str | None:
    """Describes several whole classes that would become one, which also needs `--force`."""
    for new, olds in _whole_classes(examples, relabelled).items():
        if len(olds) > 1:
            return (
                f"this sync merges {some([f'{x!r} ({n})' for x, n in olds.items()])} into {new!r}"
            )
    return None


def renamed(examples: Sequence[StoredExample], relabelled: Relabelled) -> dict[str, str]:
    """The classes that move whole to a label that is new, as when their folder is renamed."""
    labels = {example.label for example in examples}
    moved = _whole_classes(examples, [pair for pair in relabelled if pair[1].role != "defect"])
    return {min(olds): new for new, olds in moved.items() if len(olds) == 1 and new not in labels}


def moved_along(
    examples: Sequence[StoredExample], sources: Sequence[Source]
) -> list[StoredExample]:
    """The examples that a folder lacks after it was moved, with the paths that they would now have.

    Once the other examples' paths are renewed, nothing else would show where these came from.
    """
    present = {image.digest for source in sources for image in source.images if not image.error}
    found = []
    for source in sources:
        earlier = _earlier_place(examples, source)
        for example in examples if earlier else ():
            file = Path(example.path or "")
            if example.digest not in present and earlier in file.parents:
                now = Path(str(source.path), file.relative_to(str(earlier)))
                found.append(example._replace(path=as_text(now)))
    return found


def _whole_classes(
    examples: Sequence[StoredExample], relabelled: Relabelled
) -> dict[str, dict[str, int]]:
    """For each label, the classes that move to it with all their examples, and their sizes."""
    sizes = collections.Counter(example.label for example in examples)
    moves = collections.Counter((example.label, image.label) for example, image in relabelled)
    found: dict[str, dict[str, int]] = {}
    for (old, new), count in moves.items():
        if count == sizes[old] and new != STRANGERS:
            found.setdefault(new, {})[old] = count
    return found


def _origins(
    examples: Sequence[StoredExample], sources: Sequence[Source]
) -> Iterator[tuple[StoredExample, Source]]:
    """Each example with each source that it came from. Paths are compared through links."""
    real = functools.cache(os.path.realpath)
    for source, example in itertools.product(sources, examples):
        if source.path and example.path:
            file = Path(example.path)
            places = [example.listed_in] if source.is_list else [file, *file.parents]
            if any(each and real(each) == real(as_text(source.path)) for each in places):
                yield example, source


def _among_the_damaged(
    examples: Sequence[StoredExample], images: Sequence[LabelledImage]
) -> Callable[[StoredExample], bool]:
    """A file that cannot be read has no digest to compare, so it may be an enrolled example."""
    paths, labels = {x.path for x in images if x.error}, {x.label for x in images if x.error}
    moved = {Path(path).name for path in paths - {example.path for example in examples} if path}
    offered = {image.label for image in images}
    return lambda example: (
        example.path in paths
        or example.label in labels
        or Path(str(example.path)).name in moved
        or bool(moved and example.label not in offered)
    )


def _earlier_place(examples: Sequence[StoredExample], source: Source) -> Path | None:
    """Where a folder stood before it was moved: most of its images came from there."""
    if source.is_list or source.path is None or not source.path.is_dir():
        return None
    paths = {example.digest: Path(example.path) for example in examples if example.path}
    votes: collections.Counter[Path] = collections.Counter()
    for image in (each for each in source.images if each.path):
        below = Path(str(image.path)).relative_to(as_text(source.path)).parts
        if (old := paths.get(image.digest)) and old.parts[-len(below) :] == below:
            votes[old.parents[len(below) - 1]] += 1
    for place, count in votes.most_common(1):
        if 2 * count > votes.total() and not place.exists():
            return place
    return None


def _out_of_reach(file: Path, digest: str, source: Source) -> str | None:
    """Why the absence of `file` among the source's images proves nothing."""
    if source.is_list:
        return None
    nearest = next(each for each in (file, *file.parents) if os.path.lexists(each))
    if not nearest.exists():
        return f"{nearest} is a link that leads nowhere"
    if nearest == file:
        return "their files are still there" if reading.has_digest(file, digest) else None
    return None if holds_images(nearest) else f"{nearest} is empty, as if it were not mounted"
