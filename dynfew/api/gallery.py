"""`dynfew.Gallery`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dynfew.api.networks import PathLike
from dynfew.data.folders import as_label, read_classes
from dynfew.data.sources import Images, labelled, unlabelled
from dynfew.errors import DynfewError
from dynfew.gallery.answers import Prediction
from dynfew.gallery.changes import Enrolment, Offer
from dynfew.gallery.store import Example, transaction
from dynfew.settings import DEFAULT_SHOTS
from dynfew.storage import Json

if TYPE_CHECKING:
    from dynfew.gallery.prediction import Predictor


class Gallery:
    """Enrolled classes in one file, which the first `enroll` creates.

    Wherever images are taken, give one or several of: a file, a folder, a CSV, encoded bytes, an
    array [H, W, C] or a PIL image.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._loaded: Predictor | None = None

    def enroll(
        self,
        images: Images = (),
        label: str | None = None,
        *,
        model: PathLike | None = None,
        backbone: str | None = None,
        sync: bool = False,
        accept_rate: float | None = None,
        exact: bool = False,
        dry_run: bool = False,
    ) -> Enrolment:
        """Adds images under `label`, or under the labels that their folders or CSV give them.

        `sync` also drops and relabels examples, so that the gallery mirrors `images`; if those
        are single classes, other classes stay. `accept_rate` is the share of true members that
        should count as known: 0.95 until it is set. It and `model` can be changed without images.
        """
        if accept_rate is not None and not 0 < accept_rate < 1:
            raise DynfewError(f"accept_rate must be between 0 and 1, not {accept_rate}")
        pairs, whole = labelled(images, label, strict=sync)
        if not pairs:
            if sync or (model is None and accept_rate is None):
                raise DynfewError("there are no images to enrol")
            self.classes()  # Refuses a gallery that does not exist.
        from dynfew.gallery.enrolment import enroll

        return enroll(
            self.path,
            [Offer(*pair, position) for position, pair in enumerate(pairs)],
            model=model,
            backbone=backbone,
            sync=sync,
            only=None if whole else frozenset(label for label, _ in pairs),
            accept_rate=accept_rate,
            exact=exact,
            dry_run=dry_run,
        )

    def predict(
        self, images: Images, label: str | None = None, *, top_k: int = 5, exact: bool = False
    ) -> list[Prediction]:
        """One answer for each image, in order. `label` also asks "is this a `label`?".

        `exact` turns off the fast paths, and computes as an export does.
        """
        sources = unlabelled(images)
        asked = None if label is None else as_label(label)
        answers = self._predictor()(sources, label=asked, top_k=top_k, exact=exact)
        return [prediction for prediction, _ in answers]

    def classes(self) -> dict[str, int]:
        """The number of examples in each class."""
        with transaction(self.path) as store:
            return store.counts()

    def examples(self, label: str) -> list[Example]:
        with transaction(self.path) as store:
            return sorted(store.examples(as_label(label)))

    def remove(self, label: str, ids: Sequence[int] | None = None) -> int:
        """Removes a class, or only its examples with these `ids`. Returns how many went."""
        with transaction(self.path, write=True) as store:
            return store.remove(as_label(label), ids)

    def evaluate(self, held_out: PathLike | None = None) -> Json:
        """How good the gallery is, on labelled photos or else by cross-validation."""
        photos = None if held_out is None else read_classes(Path(held_out))
        predictor = self._predictor()
        from dynfew.gallery.audit import audit

        return audit(predictor, photos)

    def export(self, output: PathLike, *, shots: Sequence[int] = DEFAULT_SHOTS) -> Path:
        """Writes the next version of a SavedModel under `output`, and returns its folder."""
        predictor = self._predictor()
        from dynfew.serving.export import export
        from dynfew.serving.signatures import Servable

        servable = Servable(predictor.network, predictor.classifier, predictor.labels)
        return export(servable, Path(output), shots)

    def _predictor(self) -> "Predictor":
        """Loads again only after a change, by this process or another."""
        with transaction(self.path) as store:
            revision = store.get("revision")
        if self._loaded is None or self._loaded.revision != revision:
            from dynfew.gallery.prediction import Predictor

            self._loaded = Predictor(self.path, self._loaded)
        return self._loaded
