"""All that a fit needs of a gallery, read at once so that embedding and fitting hold no lock."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from dynfew.errors import DynfewError
from dynfew.features import Features
from dynfew.gallery.features import COPIES, MOVED, TILED, TURNED, FeatureTable
from dynfew.gallery.store.records import INSPECTION, STRANGERS, UNLABELLED, StoredExample
from dynfew.gallery.store.tables import FIT, Store, transaction
from dynfew.images.reading import ImageLike
from dynfew.model.classifier import Classifier
from dynfew.model.fitting import learner_of
from dynfew.model.inspection.classifier import DEFECTIVE
from dynfew.model.inspection.learner import (
    MOST_MOVED,
    Copies,
    InspectionLearner,
    KnownDefects,
    counted,
)
from dynfew.model.learner import FitInputs, Learner
from dynfew.model.model import Model

# Roboflow names each version of a photo after the original.
_VERSION = re.compile(r"(.+)\.rf\.[0-9a-f]{32}\.\w+")


def stored_model(store: Store, earlier: Model | None = None) -> Model:
    """The gallery's model. It reuses an `earlier` one's loaded backbone, if that is the same."""
    network = store.network()
    model = Model.load(store.archive(network.archive))
    model.fingerprint = network.backbone
    return model.borrowing(earlier)


def _labels_and_names(store: Store, backbone: str) -> tuple[list[str], np.ndarray | None]:
    """The classes that can be an answer, those with photos first, and their text vectors [C, d].

    A name that does not count, or that has no vector yet, is a row of zeros.
    """
    counts, texts, vectors = store.counts(), store.texts(), store.text_vectors(backbone)
    named = {
        label: vectors[text]
        for label, text in texts.items()
        if text in vectors and (store.get("names") or not counts[label])
    }
    labels = [x for x in counts if counts[x]] + [x for x in named if not counts[x]]
    zeros = [np.zeros_like(vector) for vector in named.values()][:1]
    return labels, np.stack([named.get(label, *zeros) for label in labels]) if named else None


def _photo_of(example: StoredExample) -> str:
    """The same for examples whose files say that they are versions of one photo."""
    version = None if example.box else _VERSION.fullmatch(example.path or "")
    return version[1] if version else example.digest


def contents_of(
    store: Store,
    earlier: Model | None,
    at_hand: Mapping[str, ImageLike] | None = None,
    exact: bool = False,
    instead: Model | None = None,
) -> "Contents":
    """Photos that are `at_hand`, by digest, are embedded in place of stored pictures.

    With a model `instead` of the gallery's own, the result is not to be saved.
    """
    kind = InspectionContents if store.get("kind") == INSPECTION else Contents
    return kind(store, instead or stored_model(store, earlier), at_hand or {}, exact)


class Contents:
    """`examples` are those that the fit learns from, class after class."""

    def __init__(
        self, store: Store, model: Model, at_hand: Mapping[str, ImageLike], exact: bool
    ) -> None:
        self.model, self._at_hand, self._exact = model, at_hand, exact
        self.revision: str = store.get("revision")
        self.targets, self._threshold = store.targets(), store.threshold()
        self.state = store.state(labels=False)
        self.counts = store.counts()
        self.defects = store.defects()
        everything = store.all_examples()
        # Whatever has shaped the answers, and so cannot test them.
        self.seen = {*(example.digest for example in everything), *self.model.photos}
        self.trained_on = self.model.photos  # digests that serve for no calibration or figure
        self._backbone, self._tables = self.model.fingerprint, list[FeatureTable]()
        self.examples = [example for example in everything if example.label in self.counts]
        self._read(store, everything)
        strangers = [example for example in everything if example.label == STRANGERS]
        self._counters = self._table(store, strangers, self._own.kind)
        if not self.labels:
            raise DynfewError(f"{store.path} has no classes: enrol some first")

    @functools.cached_property
    def learner(self) -> Learner:
        numbers = {label: number for number, label in enumerate(self.labels)}
        owners = np.array([numbers[example.label] for example in self.examples], int)
        inputs = dataclasses.replace(
            self.model.fit_inputs,
            counter_examples=self._complete(self._counters),
            declared=np.unique([*map(_photo_of, self.examples)], return_inverse=True)[1],
            trained_on=np.array([x.digest in self.trained_on for x in self.examples], bool),
            knows_classes=not numbers.keys().isdisjoint(self.model.trained_on),
        )
        return self._learner(owners, inputs)

    @functools.cached_property
    def classifier(self) -> Classifier:
        return self.learner.classifier(self.labels, self.targets, self._threshold)

    def save(self, path: Path, wait: bool) -> None:
        """Fits, and then stores the fit, unless the gallery has changed since it was read."""
        data = self.classifier.to_bytes()
        with transaction(path, write=True, wait=wait) as store:
            if store.get("revision") == self.revision:
                store.put_archive(FIT, data)
                for table in self._tables:
                    table.save(store)

    def _read(self, store: Store, everything: list[StoredExample]) -> None:
        self.labels, self._names = _labels_and_names(store, self._backbone)
        self._own, patches = self._table(store, self.examples), store.embedded(self._backbone)
        pile = [e for e in everything if e.label == UNLABELLED and patches.get(e.id)]
        self._pile = self._table(store, pile)

    def _learner(self, owners: np.ndarray, inputs: FitInputs) -> Learner:
        inputs = dataclasses.replace(inputs, pile=self._complete(self._pile), names=self._names)
        return learner_of(self._complete(self._own), owners, inputs)

    def _table(self, store: Store, examples: Sequence[StoredExample], *kind: str) -> FeatureTable:
        self._tables.append(FeatureTable(store, examples, self._backbone, *kind))
        return self._tables[-1]

    def _complete(self, table: FeatureTable) -> Features | None:
        return table.complete(self.model, self._at_hand, self._exact)


def _counted(product: FeatureTable) -> list[StoredExample]:
    """The good parts that count, the most varied first. Those without features yet all do."""
    held, vectors = [*product.stored], np.array([x.vector for x in product.stored.values()])
    return [*(held[row] for row in (counted(vectors) if held else ())), *product.lacking]


class InspectionContents(Contents):
    """Tiles cost five times as much as plain features, so only the examples that count get them."""

    def _read(self, store: Store, everything: list[StoredExample]) -> None:
        products = [label for label, count in self.counts.items() if count]
        # The classifier itself adds the label of defects that have no kind.
        kinds = [label for label in self.defects if label != DEFECTIVE]
        self.labels = [*products, *kinds] if products else []
        self._flawed = [example for example in everything if example.label in self.defects]
        self._plain = [
            self._table(store, [example for example in self.examples if example.label == product])
            for product in products
        ]
        if not all(x.has_patches for table in self._plain for x in table.stored.values()):
            # A gallery of version 0.1 has only vectors and thumbnails.
            self._own, self._copies, self._known = (
                self._table(store, x) for x in (self.examples, [], self._flawed)
            )
            return
        chosen = [*map(_counted, self._plain)]
        self.examples = [
            example for some in chosen for example in sorted(some, key=lambda e: e.digest)
        ]
        copies = TURNED if store.get("rotation") else MOVED
        self._own, self._known = (
            self._table(store, x, TILED) for x in (self.examples, self._flawed)
        )
        self._copies = self._table(store, [e for some in chosen for e in some[:MOST_MOVED]], copies)

    def _learner(self, owners: np.ndarray, inputs: FitInputs) -> Learner:
        for table in self._plain:  # An answer's nearest examples need these.
            self._complete(table)
        own, copies, flawed = map(self._complete, (self._own, self._copies, self._known))
        assert own is not None
        originals = [self.examples.index(example) for example in self._copies.examples]
        kind = self._copies.kind
        moved = copies and Copies(copies, np.repeat(originals, COPIES[kind]), kind == TURNED)
        names = [*self.labels[owners[-1] + 1 :], DEFECTIVE]
        kinds = np.array([names.index(example.label) for example in self._flawed])
        spots = [
            example.box if example.box and max(example.box) < 2 else None
            for example in self._flawed
        ]
        if flawed:  # However faint a defect is, its own photo must not pass.
            refused = Features.concatenate([*filter(None, (inputs.counter_examples, flawed))])
            inputs = dataclasses.replace(inputs, counter_examples=refused)
        known = flawed and KnownDefects(flawed, kinds, spots, len(names) - 1)
        return InspectionLearner(own, owners, inputs, moved, known)
