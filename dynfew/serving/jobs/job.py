"""Runs a job: list, skip what is done, score, append."""

import dataclasses
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from dynfew.base.progress import progress
from dynfew.base.storage import Json
from dynfew.base.streams import as_they_come
from dynfew.errors import DynfewError, log
from dynfew.gallery.answers import Prediction
from dynfew.gallery.prediction import Predictor
from dynfew.images.reading import SUFFIXES
from dynfew.serving.jobs.output import Output, Written
from dynfew.serving.jobs.scoring import Portable, Scoring, columns, fetched, source_of
from dynfew.sources.inputs import Images, one_by_one
from dynfew.sources.layout import Layout
from dynfew.sources.listing import is_streamed, photos_in, with_versions

# Names are cheap to hold, and a GPU needs thousands to stay busy. Rows come a batch at a time.
_PHOTOS_AT_ONCE = 8192


def run_job(
    predictor: Predictor,
    images: Images,
    layout: Layout,
    label: str | None,
    exact: bool,
    path: Path,
    cluster: str | None,
) -> Written:
    images = images if isinstance(images, Iterator) else one_by_one(images)
    arguments = [] if isinstance(images, Iterator) else [*map(str, images)]
    if path.resolve() in (Path(each).resolve() for each in arguments):
        raise DynfewError(f"{path} is both an input and the output")
    # A slip in the arguments must show before an earlier job's rows are replaced.
    # Only a missing photo among others is just its own row's error.
    missing = [each for each in arguments if not (is_streamed(each) or os.path.exists(each))]
    for each in missing:
        if missing == arguments or Path(each).suffix.lower() not in SUFFIXES:
            raise DynfewError(f"{each} does not exist")
    arguments = [each if is_streamed(each) else str(Path(each)) for each in arguments]
    listed = photos_in(images, layout, in_order=False)
    if (first := next(listed, None)) is None:
        raise DynfewError("there are no images")
    scoring = Scoring(predictor.classifier, predictor.class_number(label), predictor.state)
    job = {
        "state": predictor.state,
        "asked": repr((arguments, layout, label, exact, scoring.folder)),
    }
    with Output(path, columns(predictor.classifier, scoring.asked), job).opened() as output:
        listed = with_versions(itertools.chain([first], listed))
        photos = (x for x in listed if output.claim(source_of(x)))
        if cluster:
            from dynfew.serving.jobs.cluster import rows_from

            batches = rows_from(cluster, Portable.of(scoring, predictor, exact), photos)
        else:
            scorer, groups = predictor.scorer(exact), as_they_come(photos, _PHOTOS_AT_ONCE)
            batches = (rows for some in groups for rows in scoring(scorer, some))
        with progress((), "photos", None, output.written.rows) as bar:
            for rows in batches:
                output.append(rows)
                bar.update(len(rows))
                _report(rows)
    return output.written


def streamed(
    predictor: Predictor, images: Images, layout: Layout, label: str | None, top_k: int, exact: bool
) -> Iterator[Prediction]:
    """Whole predictions, for a list on standard input or a bucket."""
    for photos in as_they_come(photos_in(images, layout, in_order=True), _PHOTOS_AT_ONCE):
        paths, contents = [photo.path for photo in photos], fetched(photos)
        answers = predictor(
            paths, label=label, top_k=top_k, exact=exact, quiet=True, contents=contents
        )
        for photo, (answer, _) in zip(photos, answers, strict=True):
            yield dataclasses.replace(answer, box=photo.box, image=None)


def _report(rows: list[Json]) -> None:
    for row in (row for row in rows if row["error"]):
        log.error(f"cannot read {row['path']}: {row['error']}")
