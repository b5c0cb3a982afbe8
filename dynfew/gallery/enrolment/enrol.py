"""Enrols in four steps: read, embed, commit, fit. Only the commit holds the gallery's lock.

The commit is one change in three parts: the photos that are added, the `Switch` of the model, and
the `Settings`.
"""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from dynfew.backbones.embedder import Embedded
from dynfew.errors import DynfewError, log
from dynfew.gallery.audit import quality
from dynfew.gallery.contents import Contents, contents_of, stored_model
from dynfew.gallery.enrolment import naming, switching, sync
from dynfew.gallery.enrolment.kind import Standing
from dynfew.gallery.enrolment.plan import Plan, plan
from dynfew.gallery.enrolment.request import Request
from dynfew.gallery.store.changes import recording
from dynfew.gallery.store.database import NoGalleryError
from dynfew.gallery.store.records import STRANGERS, UNLABELLED, EnrolResult, Quality, StoredExample
from dynfew.gallery.store.tables import FIT, Store, StoredNetwork, transaction
from dynfew.images import reading
from dynfew.images.reading import ImageLike
from dynfew.model.classes.pile import MOST_PILE
from dynfew.model.model import Model
from dynfew.sources.inputs import LabelledImage


class Enrolment:
    """One call of `enroll`. It reuses the backbone of an `earlier` model, if that is the same."""

    def __init__(self, path: Path, request: Request, earlier: Model | None) -> None:
        self._path, self._request, self._options = path, request, request.options
        self._examples: list[StoredExample] = []
        self._stored: StoredNetwork | None = None
        self._standing = Standing()
        with contextlib.suppress(NoGalleryError), transaction(path) as store:
            self._examples, self._stored = store.all_examples(), store.network()
            self._standing = Standing.of(store)
            earlier = stored_model(store, earlier)
        self._apart = {STRANGERS, *self._standing.defects}
        self._images = [image for source in request.sources for image in source.images]
        self._at_hand = _read([*self._images, *request.pile], path if self._stored else None)
        offered = next(iter(request.models.values()), None)
        self._switch = switching.asked_for(
            self._options.model, self._options.backbone, self._stored, earlier, offered
        )
        self._earlier, model = earlier, self._switch.model if self._switch else earlier
        assert model is not None
        self.model = model
        if request.settings.names:
            naming.require_text_tower(model)
        self._embedded: dict[str, Embedded] = {  # by digest
            image.digest: Embedded(image.digest, image.features, image.picture)
            for source in request.sources
            if (theirs := request.models.get(source.path))
            and theirs.fingerprint == model.fingerprint
            for image in source.images
            if image.features
        }

    def run(self) -> EnrolResult:
        request, before, after = self._request, None, None
        enrolled = [example for example in self._examples if example.label != UNLABELLED]
        # A change that does not fit the gallery's kind stops before anything is embedded.
        self._kind(self._standing, plan(enrolled, request.sources, self._options.sync, self._apart))
        self._embed_new_images()
        changes = self._plan(self._examples)
        if not self._options.dry_run and (self._stored or changes.add or request.descriptions):
            if self._stored:
                self._embed_examples(leaving={example.id for example in changes.drop})
                before = self._quality_before()
            vectors = self._embed_names(changes)
            with transaction(self._path, write=True, create=True) as store:
                changes = self._commit(store)
                self._commit_features(store, vectors)
                if changes.add or self._switch:
                    naming.advise(store, self.model)
            if self._options.fit and (contents := self._fit()):
                after = before and quality(contents)
        elif self._examples and (before := self._quality_before()):  # A dry run of a switch.
            with transaction(self._path) as store:
                contents = contents_of(store, None, exact=self._options.exact, instead=self.model)
            after = quality(contents)
        for line in (*changes.conflicts, *changes.kept):
            log.warning(line)
        for line in changes.unreadable:
            log.error(f"cannot read {line}")
        return dataclasses.replace(changes.result(), before=after and before, after=after)

    def _kind(self, now: Standing, changes: Plan) -> str:
        """A photo that is enrolled already makes no new class, and a renamed folder none either."""
        request, present = self._request, {*now.classes, *now.defects}
        images = [*changes.add, *(image for _, image in changes.relabel)]
        # A row that only changes its role must not pass as unchanged.
        images += [x for x in self._images if x.role in ("good", "defect") and x.label in present]
        roles = dict.fromkeys(request.descriptions) | {x.label: x.role for x in images}
        roles = {x: role for x, role in roles.items() if x not in changes.rename.values()}
        return request.settings.kind(now, roles, request.merged_kinds, self._options.force)

    def _embed_new_images(self) -> None:
        """Only decoding shows that an image is readable, so this comes before any plan."""
        known = {example.digest for example in self._examples}
        enrolled = {example.digest for example in self._examples if example.label != UNLABELLED}
        new = {
            x.digest: x.content for x in self._images if not x.error and x.digest not in enrolled
        }
        self._embed(new, pictures=True, cached=True)
        # The pile is cut down by digest, which is as good as at random, and the same each time.
        fresh = {image.digest for image in self._request.pile if not image.error} - known - {*new}
        room = max(0, MOST_PILE - len(known - enrolled))
        if len(fresh) > room:
            log.warning(f"a pile holds {MOST_PILE} photos, so {len(fresh) - room} are left out")
        loose = {digest: self._at_hand[digest] for digest in sorted(fresh)[:room]}
        self._embed(loose, pictures=False, cached=True)
        for image in (*self._images, *self._request.pile):
            if item := self._embedded.get(image.digest):
                # What another gallery kept of a photo has a digest of its own.
                is_same = item.digest == image.digest or image.origin
                image.error = item.error or (None if is_same else "it changed while it was read")

    def _embed_examples(self, leaving: set[int]) -> None:
        """Those that lack features. Caching a stored picture's would put them beyond `remove`."""
        lacking = switching.lacking(self._path, leaving, self.model.fingerprint, self._at_hand)
        self._embed(lacking, pictures=True, cached=False)
        for example in self._examples:
            if example.digest in lacking and (error := self._embedded[example.digest].error):
                raise DynfewError(f"cannot read {example.path or example.id} again: {error}")

    def _embed_names(self, changes: Plan) -> dict[str, np.ndarray]:
        images = (*changes.add, *(image for _, image in changes.relabel))
        added: dict[str, str | None] = {
            image.label: None for image in images if image.role not in ("strangers", "defect")
        }
        added |= {label: text or label for label, text in self._request.descriptions.items()}
        return naming.new_vectors(self._path, self.model, self._request.settings.names, added)

    def _embed(self, images: Mapping[str, ImageLike], pictures: bool, cached: bool) -> None:
        if left := {digest: x for digest, x in images.items() if digest not in self._embedded}:
            embedder = self.model.embedder(self._options.exact)
            items = embedder([*left.values()], cached=cached, pictures=pictures)
            self._embedded.update(zip(left, items, strict=True))

    def _plan(self, examples: list[StoredExample]) -> Plan:
        request = self._request
        enrolled = [example for example in examples if example.label != UNLABELLED]
        if self._options.sync:
            sync.require_related(enrolled, request.sources, self._options.force)
        changes = plan(enrolled, request.sources, self._options.sync, self._apart)
        if changes.large_loss and not self._options.force:
            if not self._options.dry_run:
                raise DynfewError(
                    f"nothing was synced: {changes.large_loss}. If that is meant, give --force"
                )
            log.warning(f"{changes.large_loss}, and so needs --force")
        # An image that another process removed meanwhile was not embedded, and stays removed.
        changes.add = [image for image in changes.add if image.digest in self._embedded]
        new = (
            self._embedded.keys() - {e.digest for e in examples} - {x.digest for x in self._images}
        )
        changes.pile = [
            *{x.digest: x for x in request.pile if x.digest in new and not x.error}.values()
        ]
        changes.unreadable += [f"{x.name}: {x.error}" for x in request.pile if x.error]
        return changes

    def _quality_before(self) -> Quality | None:
        """An old backbone that can no longer be loaded must not stand in the way of a new one."""
        if not self._switch:
            return None
        with contextlib.suppress(DynfewError):
            with transaction(self._path) as store:
                contents = contents_of(store, self._earlier)
            contents.trained_on |= self.model.photos  # So both figures are of the same examples.
            return quality(contents)
        return Quality(None, None)

    def _commit(self, store: Store) -> Plan:
        """Plans again, against what the gallery holds by now."""
        examples = store.all_examples()
        changes, before = self._plan(examples), Standing.of(store)
        kind = self._kind(before, changes)
        pile = {example.digest: example.id for example in examples if example.label == UNLABELLED}
        with recording(store, "sync" if self._options.sync else "enroll") as change:
            for old, new in changes.rename.items():
                change.rename(old, new)
            for image in (*changes.add, *changes.pile):
                place = image.path, image.box, image.listed_in
                if number := pile.get(image.digest):
                    change.move(number, image.label, image.role == "defect")
                    change.relocate(number, *place)
                else:
                    store.relocate(
                        change.add(image.digest, image.label, image.role == "defect"), *place
                    )
            for example, image in changes.relabel:
                change.move(example.id, image.label, image.role == "defect")
            for example in changes.relocate:
                change.relocate(example.id, example.path, example.box, example.listed_in)
            for example in changes.drop:
                change.drop(example.id)
            for label, description in self._request.descriptions.items():
                change.describe(label, description)
            # A description would keep a class alive whose last example the sync has taken.
            for label in {x.label for x in (*changes.drop, *(old for old, _ in changes.relabel))}:
                if store.counts().get(label) == 0:
                    change.describe(label, None)
            if self._switch:
                is_asked = self._options.model is not None or self._options.backbone is not None
                self._switch.commit(store, change, is_asked)
            self._request.settings.commit(store, change, kind)
        self._request.settings.explain(before, Standing.of(store))
        return changes

    def _commit_features(self, store: Store, texts: Mapping[str, np.ndarray]) -> None:
        """If another process has switched the backbone meanwhile, the fit embeds these again."""
        backbone, is_changed = self.model.fingerprint, bool(texts)
        for text, vector in texts.items():
            store.put_text_vector(text, backbone, vector)
        patches = store.embedded(backbone)
        for example in store.all_examples():
            if (item := self._embedded.get(example.digest)) and item.features:
                if not patches.get(example.id):
                    store.put_features(example.id, backbone, item.features)
                    is_changed = True
                wants_picture = item.picture and example.label != UNLABELLED
                if wants_picture and not store.embeddable_picture(example.id):
                    store.put_picture(example.id, item.picture)
        if is_changed:
            store.mark_stale()

    def _fit(self) -> Contents | None:
        with transaction(self._path) as store:
            if store.has_archive(FIT) or not store.counts():
                return None
            contents = contents_of(store, self.model, self._at_hand, self._options.exact)
        if doubt := contents.classifier.doubt:
            log.info(doubt)
        try:
            contents.save(self._path, wait=True)
        except DynfewError as error:
            cause = error.__cause__ or error
            log.warning(f"the change is made, but the next answer must fit again: {cause}")
        return contents


def _read(images: Sequence[LabelledImage], gallery: Path | None) -> dict[str, ImageLike]:
    """Gives each image its digest or an error, and returns their contents by digest.

    A picture that the `gallery` has stored and exported stands for its example.
    """
    sizes, contents = set(), {}
    for image in (each for each in images if not each.error):
        try:
            if not image.digest:
                image.digest = reading.digest(data := reading.encoded(image.content))
                sizes.add(len(data))
                contents[image.digest] = image.content
        except reading.UnreadableImageError as error:
            image.error = str(error)
    if gallery and sizes:
        with transaction(gallery) as store:
            examples = store.by_picture(sizes)
        for image in images:
            if examples.get(image.digest, image.digest) != image.digest:
                image.digest, image.origin = examples[image.digest], (None, None)
    return contents
