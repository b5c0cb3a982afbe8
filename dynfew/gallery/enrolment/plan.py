"""Works out what an enrolment changes, without changing anything."""

import dataclasses
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from dynfew.gallery.enrolment import sync
from dynfew.gallery.store.records import STRANGERS, EnrolResult, StoredExample, spoken
from dynfew.sources.inputs import LabelledImage, Source
from dynfew.sources.labels import as_label, as_text


@dataclasses.dataclass
class Plan:
    add: list[LabelledImage] = dataclasses.field(default_factory=list)
    relabel: list[tuple[StoredExample, LabelledImage]] = dataclasses.field(default_factory=list)
    rename: dict[str, str] = dataclasses.field(default_factory=dict)
    # Examples whose photo is in a new place, with that place.
    relocate: list[StoredExample] = dataclasses.field(default_factory=list)
    drop: list[StoredExample] = dataclasses.field(default_factory=list)
    pile: list[LabelledImage] = dataclasses.field(default_factory=list)
    conflicts: list[str] = dataclasses.field(default_factory=list)
    unreadable: list[str] = dataclasses.field(default_factory=list)
    kept: list[str] = dataclasses.field(default_factory=list)
    unchanged: int = 0
    large_loss: str | None = None

    def result(self) -> EnrolResult:
        strangers, defects = (
            sum(x.role == role for x in self.add) for role in ("strangers", "defect")
        )
        counts = (
            len(self.add) - strangers - defects,
            self.unchanged,
            len(self.relabel),
            len(self.drop),
        )
        lines = self.conflicts, self.unreadable, self.kept
        return EnrolResult(*counts, *lines, len(self.pile), strangers, defects)


def plan(
    examples: Sequence[StoredExample],
    sources: Sequence[Source],
    mirror: bool,
    apart: Collection[str],
) -> Plan:
    """An image keeps the first label that it got, unless the gallery is to `mirror` the sources.

    Counter-examples and defects have the labels that are `apart`. A source of classes neither takes
    them over where they lie among its folders, nor lacks them.
    """
    of_classes = [example for example in examples if example.label not in apart]
    sources = [_in_its_place(source, of_classes) for source in sources]
    images = [image for source in sources for image in source.images]
    result = Plan(unreadable=[f"{image.name}: {image.error}" for image in images if image.error])
    followed = {example.id: example for example in sync.moved_along(examples, sources)}
    result.relocate += followed.values()
    examples = [followed.get(example.id, example) for example in examples]
    enrolled = {example.digest: example for example in examples}
    by_digest: dict[str, list[LabelledImage]] = {}
    for image in images:
        if not image.error:
            by_digest.setdefault(image.digest, []).append(image)
    for digest, copies in by_digest.items():
        example = enrolled.get(digest)
        if example is None:
            result.add.append(copies[0])
            label, copies = copies[0].label, copies[1:]
        elif same := [copy for copy in copies if copy.label == example.label]:
            label = example.label
            if same[0].path and _has_moved(example, same, mirror):
                result.relocate.append(_placed_as(example, same[0]))
        elif mirror and not (
            example.label in apart and example.path in (x.path for x in copies if not x.role)
        ):
            result.relabel.append((example, copies[0]))
            result.relocate.append(_placed_as(example, copies[0]))
            label, copies = copies[0].label, copies[1:]
        else:
            label = example.label
        result.unchanged += sum(copy.label == label for copy in copies)
        result.conflicts += [
            f"{copy.name} is not enrolled in {spoken(copy.label)}: "
            f"the same image is in {spoken(label)}"
            for copy in copies
            if copy.label != label
        ]
    if mirror:
        examples = [example for example in examples if example.label not in apart]
        result.drop, result.kept = sync.missing(examples, sources)
        result.rename = sync.renamed(examples, result.relabel)
        offered = {image.label for image in images if not image.error}
        lost = result.drop + [x for x, to in result.relabel if to.label == STRANGERS]
        lost = [example for example in lost if example.label not in apart]
        result.large_loss = sync.large_loss(examples, lost, offered) or sync.large_merge(
            examples, result.relabel
        )
    return result


def _placed_as(example: StoredExample, image: LabelledImage) -> StoredExample:
    if image.path is None:
        return example if image.origin else example._replace(listed_in=None)
    box = image.box or (example.box if image.role == "defect" else None)
    return example._replace(path=image.path, box=box, listed_in=image.listed_in)


def _has_moved(example: StoredExample, copies: Sequence[LabelledImage], mirror: bool) -> bool:
    """A label file that is synced also takes over the examples that it lists where they are."""
    if here := [copy for copy in copies if copy.path == example.path]:
        lacks_its_box = example.box not in [copy.box for copy in here]
        return lacks_its_box or (mirror and here[0].listed_in not in (None, example.listed_in))
    return example.path is None or not os.path.exists(example.path)


def _in_its_place(source: Source, examples: Sequence[StoredExample]) -> Source:
    """A folder that is given by itself keeps the labels that it had below its root.

    So a class stays that class when its photos move into subfolders, and `Greek/` keeps its prefix.
    """
    if source.label is not None or source.is_list or not (source.path and source.path.name.strip()):
        return source
    folder, name = Path(as_text(source.path)), as_label(source.path.name)
    inside = {e.label for e in examples if e.path and folder in Path(e.path).parents}
    if not inside or inside == {example.label for example in examples}:
        return source
    labels, (start, found, _) = {x.label for x in source.images}, min(inside).rpartition(f"{name}/")
    if inside == {name} and name not in labels:
        images = [dataclasses.replace(x, label=name) for x in source.images]
        return Source(source.path, name, images)
    prefix = start + found
    if all(x.startswith(prefix) for x in inside) and not any(x.startswith(prefix) for x in labels):
        images = [dataclasses.replace(x, label=prefix + x.label) for x in source.images]
        return Source(source.path, None, images)
    return source
