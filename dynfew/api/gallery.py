"""`dynfew.Gallery`."""

import contextlib
import gc
import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Unpack, overload

from dynfew.api.networks import PathLike, domain_images
from dynfew.api.piles import require_count
from dynfew.api.serving import serve
from dynfew.backbones import cache
from dynfew.base.disk import local
from dynfew.base.storage import Json
from dynfew.errors import DynfewError, log
from dynfew.gallery import notebook
from dynfew.gallery.answers import Prediction, Suggestion
from dynfew.gallery.store import dropped, history, removal
from dynfew.gallery.store.database import NoGalleryError
from dynfew.gallery.store.records import (
    STRANGERS,
    UNLABELLED,
    Change,
    EnrolResult,
    Example,
    Summary,
)
from dynfew.gallery.store.tables import Ids, Store, transaction
from dynfew.images import reading
from dynfew.images.reading import ImageLike
from dynfew.labelling.review.marks import Marks
from dynfew.settings import DEFAULT_SHOTS, EXPORT_FORMATS
from dynfew.sources import inputs, listing, tensors
from dynfew.sources.inputs import Images
from dynfew.sources.labels import as_label
from dynfew.sources.layout import Layout, checked, warn_of_unused

if TYPE_CHECKING:
    from dynfew.gallery.prediction import Predictor
    from dynfew.labelling.suggest import Pile
    from dynfew.model.model import Model
    from dynfew.serving.jobs.output import Written


class Gallery:
    """Enrolled classes in one file, which the first `enroll` creates.

    Wherever images are taken, give one or several of: a file, a folder, a label file, encoded
    bytes, an array [H, W, C] or a PIL image. `layout` says how to read the first three.
    """

    # A program that makes a `Gallery` for each photo loads the backbone once.
    _last_model: "ClassVar[Model | None]" = None

    def __init__(self, path: PathLike) -> None:
        self.path = local(path)
        self._model: Model | None = None
        self._loading = threading.Lock()
        self._loaded: Predictor | None = None
        self._pile: Pile | None = None

    def __reduce__(self) -> tuple[type["Gallery"], tuple[Path]]:
        """What it has loaded can be loaded again from the file."""
        return type(self), (self.path.absolute(),)

    def enroll(
        self,
        images: Images | tensors.InMemory = (),
        label: str | Collection[object] | None = None,
        *,
        model: PathLike | None = None,
        backbone: str | None = None,
        sync: bool = False,
        force: bool = False,
        unlabelled: Images | None = None,
        strangers: Images | None = None,
        inspection: bool | None = None,
        defects: Images | None = None,
        rotation: bool | None = None,
        names: bool | None = None,
        description: str | Mapping[str, str] | None = None,
        accept_rate: float | None = None,
        max_error: float | None = None,
        stranger_share: float | None = None,
        exact: bool = False,
        dry_run: bool = False,
        fit: bool = True,
        **layout: Unpack[Layout],
    ) -> EnrolResult:
        """Adds images under `label`, or under the labels that their folders or file give them.

        `label` may also list one for each image, and `images` may be a dataset of (image, label).

        `sync` also drops and relabels examples, so that the gallery mirrors `images`; dropping
        a whole class or half of all examples needs `force`. `unlabelled` photos improve the fit.
        `strangers` are photos of none of the classes. With `names`, the labels' meanings count
        too, and a `description` stands in for that of `label`, which then needs no photos. It
        may also map several labels to their descriptions.

        With `inspection`, each class is a product's good parts. `defects` are photos of faulty
        ones, by kind, and `rotation` lets parts lie at any angle. To make a classifier's classes
        products needs `force`.

        The gallery keeps `inspection`, `rotation`, `names` and three targets: `accept_rate` is the
        share of members to count as known, `max_error` the share of sure answers that may be
        wrong, and `stranger_share` that of strangers among the photos that it will be asked about.
        `model="none"` takes a model off. Without `fit`, the next answer does the fitting.
        """
        from dynfew.gallery.enrolment.enrol import Enrolment
        from dynfew.gallery.enrolment.request import Options, Request
        from dynfew.gallery.enrolment.settings import Settings

        if not isinstance(label, str) and label is not None:
            images, label = (images, label), None
            if not tensors.has_labels(images):
                raise DynfewError("a label must be text, or a list with one for each image")
        options = Options(model, backbone, sync, force, exact, dry_run, fit)
        settings = Settings(inspection, rotation, names, accept_rate, max_error, stranger_share)
        request = Request(self.path, options, settings, checked(layout))
        request.add_images(images, label)
        request.add_words(label, description)
        if defects is not None:
            request.add_defects(defects, label)
        else:
            warn_of_unused(layout, ["good_folder"], "an enrolment without --defects")
        if strangers is not None:
            request.add_strangers(strangers)
        if unlabelled is not None:
            request.add_pile(unlabelled)
        request.require_something()
        enrolment = Enrolment(self.path, request, self._model)
        result = enrolment.run()
        self._model = enrolment.model
        return result

    @overload
    def predict(
        self,
        images: Images,
        label: str | None = None,
        *,
        top_k: int = 5,
        exact: bool = False,
        report: PathLike | None = None,
        **layout: Unpack[Layout],
    ) -> list[Prediction]: ...

    @overload
    def predict(
        self,
        images: Images,
        label: str | None = None,
        *,
        output: PathLike,
        cluster: str | None = None,
        exact: bool = False,
        **layout: Unpack[Layout],
    ) -> "Written": ...

    def predict(
        self,
        images: Images,
        label: str | None = None,
        *,
        top_k: int = 5,
        exact: bool = False,
        report: PathLike | None = None,
        output: PathLike | None = None,
        cluster: str | None = None,
        **layout: Unpack[Layout],
    ) -> "list[Prediction] | Written":
        """One answer for each image, in order. `label` also asks "is this a `label`?".

        `exact` turns off the fast paths, and computes as an export does. `report` is an HTML
        page to write. With `output`, the answers go to that file, and the same call resumes after
        a kill. `cluster` is then the address of a Ray cluster to run on.
        """
        if output is None:
            if cluster:
                raise DynfewError("a job on a cluster needs an --output")
            return [*self.stream(images, label, top_k=top_k, exact=exact, report=report, **layout)]
        if report:
            raise DynfewError("--report does not go with --output")
        from dynfew.serving.jobs.job import run_job

        asked = None if label is None else as_label(label, self.classes())
        return run_job(
            self._answering(), images, checked(layout), asked, exact, local(output), cluster
        )

    def stream(
        self,
        images: Images,
        label: str | None = None,
        *,
        top_k: int = 5,
        exact: bool = False,
        report: PathLike | None = None,
        **layout: Unpack[Layout],
    ) -> Iterator[Prediction]:
        """`predict`, one answer at a time. The report appears after the last."""
        from dynfew.labelling.report import reported, require_page

        given = inputs.one_by_one(images)
        asked = None if label is None else as_label(label, self.classes())
        if any(map(listing.is_streamed, given)):
            if report:
                raise DynfewError("--report takes files and folders, and no list or bucket")
            from dynfew.serving.jobs.job import streamed

            return streamed(self._answering(), given, checked(layout), asked, top_k, exact)
        queries = inputs.unlabelled(given, checked(layout))
        if report is not None:
            require_page(local(report))
        answers = self._answering()(
            queries, label=asked, top_k=top_k, exact=exact, pictures=report is not None
        )
        if report is None:
            return (prediction for prediction, _ in answers)
        return reported(local(report), self.path, ((p, item.picture) for p, item in answers))

    def suggest(
        self,
        images: Images,
        count: int = 10,
        *,
        backbone: str | None = None,
        progress: Callable[[int, int], None] | None = None,
        but: Collection[int] = (),
        **layout: Unpack[Layout],
    ) -> list[Suggestion]:
        """The photos most worth labelling: doubtful ones, and groups that may be a new class.

        Until the gallery has classes they are typical ones, by `backbone` if it does not exist.
        `progress(done, total)` is called while images are embedded. The images at the places `but`
        are left out.
        """
        require_count(count)
        pile, predictor, enrolled = self._embedded_pile(images, backbone, progress, layout)
        return pile.suggest(count, predictor, enrolled, but, progress)

    def survey(
        self,
        images: Images,
        places: Sequence[int] | None = None,
        *,
        backbone: str | None = None,
        progress: Callable[[int, int], None] | None = None,
        **layout: Unpack[Layout],
    ) -> list[Prediction | None]:
        """Quick answers for the images of `suggest`, or for those at some `places` among them.

        They have no nearest examples or heat map, and an image that is enrolled has None.
        """
        pile, predictor, enrolled = self._embedded_pile(images, backbone, progress, layout)
        return pile.answers(places, predictor, enrolled, progress)

    def _embedded_pile(
        self,
        images: Images,
        backbone: str | None,
        progress: Callable[[int, int], None] | None,
        layout: Layout,
    ) -> "tuple[Pile, Predictor | None, set[str]]":
        """It is kept from call to call. Also gives the digests of what is enrolled."""
        queries, enrolled, has_classes = inputs.unlabelled(images, checked(layout)), set(), False
        from dynfew.gallery.contents import stored_model
        from dynfew.labelling.suggest import Pile
        from dynfew.model.opening import open_model

        try:
            with transaction(self.path) as store:
                enrolled = {
                    each.digest for each in store.all_examples() if each.label != UNLABELLED
                }
                self._model, has_classes = stored_model(store, self._model), bool(store.counts())
        except NoGalleryError:
            self._model = self._model or open_model(None, backbone)
        predictor = self._predictor() if has_classes else None
        if not (self._pile and self._pile.is_of(queries, self._model)):
            self._pile = Pile(queries, self._model, progress)
        return self._pile, predictor, enrolled

    def sort(
        self,
        images: Images,
        output: PathLike,
        *,
        min_probability: float | None = None,
        **layout: Unpack[Layout],
    ) -> dict[str, int]:
        """Copies files into class folders under `output`, and returns each folder's number.

        Unsure photos go to `_unsure`, and strangers to `_unknown`. With `min_probability`, that
        decides what is unsure, in place of the verdict.
        """
        from dynfew.labelling.sort import Sorter, files_outside

        if min_probability is not None and not 0 <= min_probability <= 1:
            raise DynfewError(f"min_probability must be from 0 to 1, not {min_probability}")
        given = inputs.one_by_one(images)
        files = files_outside(local(output), inputs.unlabelled(given, checked(layout)))
        predictor = self._predictor()
        sorter = Sorter(local(output), predictor.labels, min_probability)
        answers = (answer for answer, _ in predictor(files, top_k=1))
        counts = sorter.copy_all(zip(files, answers, strict=True))
        sorter.count_left(Path(x) for x in given if isinstance(x, str | Path) and Path(x).is_dir())
        return counts

    def classes(self) -> dict[str, int]:
        """The number of examples in each class."""
        with transaction(self.path) as store:
            return store.counts()

    def examples(self, label: str | None = None, *, strangers: bool = False) -> list[Example]:
        """Those of a class, the counter-examples, or by default those of every class."""
        with transaction(self.path) as store:
            if label is None and not strangers:
                everything = (Example(*each[:4]) for each in store.all_examples())
                return sorted(x for x in everything if x.label not in (UNLABELLED, STRANGERS))
            return store.examples(_class_meant(store, label, strangers=strangers))

    def example_of(self, image: ImageLike) -> Example | None:
        """The example, defect or counter-example that has just these bytes, if there is one."""
        digest = reading.digest(reading.encoded(image))
        with transaction(self.path) as store:
            found = (
                x for x in store.all_examples() if x.digest == digest and x.label != UNLABELLED
            )
            return next((Example(*each[:4]) for each in found), None)

    def defects(self) -> dict[str, int]:
        """The number of examples of each known kind of defect."""
        with transaction(self.path) as store:
            return store.defects()

    def descriptions(self) -> dict[str, str]:
        """Of the classes that have one."""
        with transaction(self.path) as store:
            return store.descriptions()

    def dropped(self) -> list[Example]:
        """The examples that wait beside the gallery for `undo` or `redo`."""
        with transaction(self.path, write=True, discard=True) as store:
            return dropped.examples(store)

    def picture(self, id: int) -> bytes:
        """The image file that the gallery keeps of an example."""
        with transaction(self.path) as store:
            if (picture := store.picture(int(id))) is None:
                raise DynfewError(f"the gallery has no example with the id {id}")
        return picture

    def summary(self) -> Summary:
        """The kind, the backbone, the model, the targets and the dates."""
        with transaction(self.path) as store:
            return store.summary()

    def doubt(self) -> str | None:
        """Why no answer, or none of some class, can be sure yet, and what would change that."""
        return self._predictor().classifier.doubt or None

    def relabel(
        self,
        label: str | None,
        to: str | None,
        ids: Ids | None = None,
        *,
        defects: bool = False,
        inspection: bool = False,
        strangers: bool = False,
    ) -> int:
        """Moves the examples with these `ids`, or renames or merges the class. Returns how many.

        With `defects`, `to` is a kind of defect, and with `inspection` a product. If it is None,
        the examples become counter-examples. With `strangers` in place of a label, they were.
        """
        from dynfew.gallery.enrolment.relabelling import relabel

        with transaction(self.path, write=True) as store:
            old = _class_meant(store, label, strangers=strangers)
            return relabel(store, old, to, ids, defects, inspection)

    def remove(
        self,
        label: str | None = None,
        ids: Ids | None = None,
        *,
        unlabelled: bool = False,
        strangers: bool = False,
    ) -> int:
        """Removes for good a class, the `unlabelled` pile or the counter-examples.

        With `ids`, only those examples go. So do any that were dropped. Returns how many went.
        """
        with transaction(self.path, write=True) as store:
            meant = _class_meant(store, label, unlabelled=unlabelled, strangers=strangers)
            count, digests = removal.remove(store, meant, ids)
            if ids is None and label is not None:
                Marks(self.path, left := store.counts()).forget(meant, left)
        cache.forget(digests)
        return count

    def revision(self) -> str | None:
        """A text that is new after every change, by any process. None until the gallery exists."""
        with contextlib.suppress(NoGalleryError), transaction(self.path) as store:
            return str(store.get("revision"))
        return None

    def history(self, last: int | None = None) -> list[Change]:
        """Oldest first: all changes, or the `last` few."""
        with transaction(self.path) as store:
            return history.changes(store, last)

    def undo(self, *, force: bool = False, dry_run: bool = False) -> Change:
        """Takes back the last change, and returns it.

        A removal is final. `force` goes past it, to the change before.
        """
        with transaction(self.path, write=True, discard=dry_run) as store:
            return history.undo(store, force)

    def redo(self, *, force: bool = False, dry_run: bool = False) -> Change:
        """Takes back the last `undo`, and returns the change that it had undone.

        A new change ends that, but `force` still brings back the photos of an undone enrolment.
        """
        from dynfew.gallery.enrolment.kind import kind_on_return

        with transaction(self.path, write=True, discard=dry_run) as store:
            return history.redo(store, force, kind_on_return)

    def evaluate(
        self,
        data: PathLike | tensors.InMemory | None = None,
        *,
        report: PathLike | None = None,
        set_threshold: bool = False,
        against: "PathLike | Gallery | None" = None,
        curve: bool = False,
        **layout: Unpack[Layout],
    ) -> Json:
        """How good the gallery is, on labelled photos or else by cross-validation.

        With `set_threshold`, the photos decide from which confidence an answer is sure, until the
        gallery next changes. `against` is another gallery to compare with on these photos, and
        `curve` tries fewer examples and says what is likely to help.
        """
        from dynfew.gallery.audit import store_threshold
        from dynfew.gallery.evaluation import evaluate
        from dynfew.labelling.report import require_page, write_evaluation

        if "" in (x for x in (data, against) if isinstance(x, str)):
            raise DynfewError("a path is empty, as when a script's variable is not set")
        if data is None and (set_threshold or against):
            what = "set the threshold" if set_threshold else "compare galleries"
            raise DynfewError(f"only held-out photos can {what}: give them as --data")
        if set_threshold and against:
            raise DynfewError("photos that set the threshold would favour it in --against")
        if report is not None:
            require_page(local(report))
        with contextlib.ExitStack() as stack:
            if not isinstance(data, str | os.PathLike | None):
                data = stack.enter_context(tensors.as_folders(data))
            if (photos := None if data is None else Path(data)) and not photos.exists():
                raise DynfewError(f"{photos} does not exist")
            if photos and set_threshold:
                store_threshold(self._predictor(), photos, checked(layout))
            rival = against if isinstance(against, Gallery | None) else Gallery(against)
            predictor, other = self._predictor(), rival._predictor() if rival else None
            figures = evaluate(predictor, photos, checked(layout), other, curve)
            if report is not None:
                write_evaluation(local(report), figures, predictor)
        return figures

    def export(
        self,
        output: PathLike,
        *,
        shots: Sequence[int] = DEFAULT_SHOTS,
        format: str = "saved_model",
        unlabelled: Images | None = None,
    ) -> Path:
        """Writes the next version of a SavedModel under `output`, and returns its folder.

        The other formats write one file, which is `output` or, if that is a folder, in it: "litert"
        for devices, "csv" for a table of the examples, and "gallery" for a copy without paths.
        "folders" writes the photos by class. `unlabelled` is as in `dynfew.export`.
        """
        if format not in EXPORT_FORMATS:
            raise DynfewError(f"format must be one of {', '.join(EXPORT_FORMATS)}, not {format!r}")
        if unlabelled is not None and format != "saved_model":
            raise DynfewError(f"--unlabelled does not go with --format={format}")
        if format in ("csv", "folders", "gallery"):
            from dynfew.labelling.examples_out import export_examples

            return export_examples(self.path, local(output), format)
        predictor, path = self._predictor(), local(output)
        parts = predictor.model, predictor.classifier
        if format == "litert":
            from dynfew.serving.export.litert import export_litert

            path = path if path.suffix == ".tflite" else path / f"{self.path.stem}.tflite"
            examples = self.examples(predictor.labels[0])
            return export_litert(*parts, path, self.picture(examples[0].id) if examples else None)
        from dynfew.model import domain_photos
        from dynfew.serving.export.saved_model import export
        from dynfew.serving.export.signatures import Servable

        photos = domain_photos.chosen(parts[0], domain_images(unlabelled), parts[1])
        return export(Servable(*parts, photos), path, shots)

    def serve(self, host: str = "127.0.0.1", port: int = 8501, **settings: Any) -> None:
        """Answers TF Serving's REST API until it is stopped. See `dynfew.serve`."""
        serve(gallery=self.path, host=host, port=port, **settings)

    def _repr_html_(self) -> str:
        return notebook.of_gallery(self.path)

    def _answering(self) -> "Predictor":
        if doubt := (predictor := self._predictor()).classifier.doubt:
            log.info(doubt)
        return predictor

    def _predictor(self) -> "Predictor":
        """Loads again only after a change, by this process or another."""
        with transaction(self.path) as store:
            revision = store.get("revision")
        from dynfew.gallery.prediction import Predictor

        with self._loading:
            if self._loaded is None or self._loaded.revision != revision:
                earlier = self._model or Gallery._last_model
                self._loaded = Predictor(self.path, earlier)
                self._model = Gallery._last_model = self._loaded.model
                if earlier and earlier.fingerprint != self._model.fingerprint:
                    del earlier
                    gc.collect()  # A loaded backbone is large, and refers to itself.
            return self._loaded


def _class_meant(store: Store, label: str | None, **others: bool) -> str:
    """`others` are `unlabelled` and `strangers`, which have no label that a user could give."""
    special = {"unlabelled": UNLABELLED, "strangers": STRANGERS}
    meant = [special[name] for name, is_asked in others.items() if is_asked]
    meant += [] if label is None else [as_label(label, store.counts() | store.defects())]
    if len(meant) != 1:
        raise DynfewError(f"give either --label or --{' or --'.join(others)}")
    return meant[0]
