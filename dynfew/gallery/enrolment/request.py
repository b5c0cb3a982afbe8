"""Turns the arguments of `Gallery.enroll` into one request, before anything is embedded."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dynfew.errors import DynfewError, log, some
from dynfew.gallery.enrolment import merging
from dynfew.gallery.enrolment.settings import Settings
from dynfew.gallery.store.database import NoGalleryError
from dynfew.gallery.store.records import CLASSIFIER, STRANGERS, UNLABELLED
from dynfew.gallery.store.tables import transaction
from dynfew.images import reading
from dynfew.images.reading import Box
from dynfew.model.model import Model
from dynfew.sources import inputs, tensors
from dynfew.sources import inspection as inspection_sets
from dynfew.sources.inputs import Images, LabelledImage, Source
from dynfew.sources.inspection import product_above
from dynfew.sources.labels import as_text, spellings
from dynfew.sources.layout import Layout


class Options(NamedTuple):
    """The arguments that need no interpreting."""

    model: str | os.PathLike[str] | None
    backbone: str | None
    sync: bool
    force: bool
    exact: bool
    dry_run: bool
    fit: bool


class Request:
    """Its methods add each kind of argument, in the order in which they stand here."""

    def __init__(self, gallery: Path, options: Options, settings: Settings, layout: Layout) -> None:
        self.options, self._gallery, self._layout = options, gallery, layout
        self.settings = settings
        self.sources: list[Source] = []
        self.models: dict[Path | None, Model] = {}  # of the sources that are galleries
        self.pile: list[LabelledImage] = []
        self.descriptions: dict[str, str | None] = {}  # by label; None takes one off
        self.merged_kinds: set[str] = set()
        self._classes: dict[str, int] = {}
        self._defects: dict[str, int] = {}
        self._described: dict[str, str] = {}
        self._boxes: dict[str, Box | None] = {}  # by digest
        self._good: dict[str, str | None] = {}  # paths by digest, of a class called `good`
        self._is_classifier = False
        with contextlib.suppress(NoGalleryError), transaction(gallery) as store:
            self._classes, self._defects = store.counts(), store.defects()
            self._described = store.descriptions()
            examples = store.all_examples()
            self._boxes = {x.digest: x.box for x in examples if x.label != UNLABELLED}
            self._good = {x.digest: x.path for x in examples if x.label == "good"}
            self._is_classifier = bool(self._classes) and store.get("kind") == CLASSIFIER

    def add_images(self, images: Images | tensors.InMemory, label: str | None) -> None:
        if label is None and tensors.has_labels(images):
            found = [inputs.in_memory(images)]
            self.sources = inputs.spelt_alike(found, [*self._classes, *self._defects], self._layout)
            return
        plain, merged = [], []
        for each in inputs.one_by_one(images):
            if label is None and merging.is_from_a_gallery(each):
                merged.append(merging.read(Path(str(each)), self._layout, self._boxes))
            else:
                plain.append(each)
        sources = inputs.labelled(plain, label, self._layout, self._classes, self.options.sync)
        sources += [each.source for each in merged if each.source.images]
        if label is None:
            self._name_products([image for source in sources for image in source.images])
        self.sources = inputs.spelt_alike(sources, [*self._classes, *self._defects], self._layout)
        if self.options.sync and not self.sources:
            raise DynfewError("there are no images to enrol")
        self.models = {each.source.path: each.model for each in merged if each.model}
        for other in merged:
            self.merged_kinds |= other.kinds
            if other.rotation and self.settings.rotation is None:
                self.settings = dataclasses.replace(self.settings, rotation=True)
            # It may be older than the gallery, so what it lacks was not necessarily deleted.
            lacking = self._boxes.keys() - {image.digest for image in other.source.images}
            if self.options.sync and lacking:
                log.warning(
                    f"{len(lacking)} example(s) are not in {other.source.path}, and stay: only "
                    "`remove`, or a sync of their own source, drops them"
                )
            for name, text in other.descriptions.items():
                if self.options.sync or name not in self._described:
                    self.descriptions[name] = text

    def add_words(self, label: str | None, text: str | Mapping[str, str] | None) -> None:
        """Empty text takes a description off. A new name without photos describes itself."""
        names = self.settings.names
        if isinstance(text, Mapping):
            self._describe(text)
        elif text is not None:
            if label is None:
                raise DynfewError("a description needs the --label of its class")
            self._describe({label: text})
        elif label is not None and names and not self.sources:
            [label] = self._spelt([label]).values()
            if label not in self._classes:
                self.descriptions[label] = label
        if names is False and any(self.descriptions.values()):
            if text is not None:
                raise DynfewError("--description does not go with --nonames")
            self.descriptions.clear()
        is_new = any(x and x != self._described.get(name) for name, x in self.descriptions.items())
        if is_new:
            self.settings = dataclasses.replace(self.settings, names=True)

    def add_defects(self, images: Images, label: str | None) -> None:
        """The label names them, unless it is for other photos."""
        label = None if self.sources else label
        found = inspection_sets.defects(images, label, self._layout, self._defects)
        self.sources = inputs.with_apart(self.sources, found)
        roles = {(x.label, x.role == "defect") for source in self.sources for x in source.images}
        for name in sorted(x for x, is_defect in roles if is_defect and (x, False) in roles):
            raise DynfewError(
                f"{name!r} names both good parts and defects: give the defects another name"
            )

    def add_strangers(self, images: Images) -> None:
        if not (photos := inputs.unlabelled(images, {})):
            raise DynfewError("there are no images to enrol")
        apart = [LabelledImage(STRANGERS, x, n, role="strangers") for n, x in enumerate(photos)]
        self.sources = inputs.with_apart(self.sources, [Source(None, STRANGERS, apart)])

    def add_pile(self, images: Images) -> None:
        photos = inputs.unlabelled(images, {})
        self.pile = [LabelledImage(UNLABELLED, x, position) for position, x in enumerate(photos)]

    def require_something(self) -> None:
        """Only photos or descriptions can begin a gallery."""
        if self.sources or any(self.descriptions.values()):
            return
        switches = self.options.model is not None or self.options.backbone is not None
        if not (self.pile or self.settings or self.descriptions or switches):
            raise DynfewError("there are no images to enrol")
        with transaction(self._gallery):  # Refuses a gallery that does not exist.
            pass

    def _name_products(self, images: list[LabelledImage]) -> None:
        """Parts of different products must not share the class `good`, and with it a threshold."""
        inspection = self.settings.inspection
        held = {product_above(path) for path in self._good.values()}
        is_classifier = self._is_classifier if inspection is None else not inspection
        if None in held or is_classifier:  # A photo that lies elsewhere could be of any product.
            return
        parts = [(x, name) for x in images if x.label == "good" and (name := product_above(x.path))]
        others = [(image, name) for image, name in parts if name not in held]
        # A folder with photos of `good` is the same product, moved or in a new version.
        same = {name for image, name in others if held and _digest(image) in self._good}
        others = [(image, name) for image, name in others if name not in same]
        for image, name in others:
            if inspection or name in self._classes:
                image.label = name
        sharing = held | {name for image, name in others if image.label == "good"}
        if len(sharing) > max(len(held), 1) and len(parts) == len(images):
            raise DynfewError(
                f"the good parts of {some(sorted(map(str, sharing)))} would share one class: give "
                "--inspection for a product each or, if they are one product, --label=good"
            )

    def _describe(self, texts: Mapping[str, str]) -> None:
        for name, label in self._spelt([*texts]).items():
            self.descriptions[label] = as_text(texts[name] or "").strip() or None

    def _spelt(self, names: Sequence[str]) -> dict[str, str]:
        return spellings(names, self._classes, self._layout.get("keep_spellings", False))


def _digest(image: LabelledImage) -> str | None:
    """A file that cannot be read is reported later."""
    with contextlib.suppress(reading.UnreadableImageError):
        return image.digest or reading.digest(reading.encoded(image.content))
    return None
