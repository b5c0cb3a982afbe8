"""One self-contained HTML page of predictions, each beside its nearest enrolled examples."""

import base64
import contextlib
import html
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from dynfew import storage
from dynfew.backbones.embedder import Embedded
from dynfew.errors import DynfewError
from dynfew.gallery.answers import Candidate, Prediction
from dynfew.gallery.prediction import Predictor
from dynfew.gallery.store import Store, transaction

_CLASSES_SHOWN = 3
_EXAMPLES_SHOWN = 2
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>dynfew predictions</title>
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 14px/1.4 system-ui, sans-serif; margin: 2em; color: #1c2128; background: white }
section { display: flex; flex-wrap: wrap; gap: 1.5em; padding: 1em 0; border-top: 1px solid #ccc }
section > div { width: 236px; overflow-wrap: anywhere }
figure { display: inline-block; margin: 0 6px 0 0 }
img { width: 112px; height: 112px; object-fit: contain; background: #f3f4f6; display: block }
figcaption, small { color: #57606a; font-size: 12px }
p { margin: 0 0 .4em }
.known { color: #116329 } .unknown { color: #9a6700 } .error { color: #b42318 }
</style>
<h1>Predictions</h1>
<p>Each image, then its likeliest classes with their nearest enrolled examples.</p>
"""


@contextlib.contextmanager
def report(path: Path, predictor: Predictor) -> Iterator[Callable[[Prediction, Embedded], object]]:
    """Gives a function that adds a row. The page appears when the block ends."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise DynfewError(f"the report's name must end in .html, and {path} does not")
    with storage.replacing(path) as file:
        file.write(_HEAD.encode())
        yield lambda prediction, item: file.write(_row(prediction, item, predictor).encode())


def _row(prediction: Prediction, item: Embedded, predictor: Predictor) -> str:
    name = f"<small>{html.escape(prediction.path or '')}</small>"
    if item.features is None:
        error = html.escape(str(prediction.error))
        return f'<section><div><p class="error">Unreadable: {error}</p>{name}</div></section>\n'
    kind, verdict = (
        ("known", prediction.label) if prediction.known else ("unknown", "None of these")
    )
    query = (
        f'<div><p><b class="{kind}">{html.escape(str(verdict))}</b></p>'
        f"{_image(item.thumbnail, 'query')}"
        f"<small>known: {prediction.known_probability:.0%}</small><br>{name}</div>"
    )
    # A transaction for each row, so that a long report keeps no writer waiting.
    with transaction(predictor.path) as store:
        shown = prediction.top[:_CLASSES_SHOWN]
        classes = "".join(_class(each, item.features, predictor, store) for each in shown)
    return f"<section>{query}{classes}</section>\n"


def _class(candidate: Candidate, query: np.ndarray, predictor: Predictor, store: Store) -> str:
    title = f"<p><b>{candidate.probability:.1%}</b> {html.escape(candidate.label)}</p>"
    try:
        examples = store.examples(candidate.label)
    except DynfewError:  # The class was removed while the report was being written.
        return f"<div>{title}</div>"
    whiten = predictor.classifier.whitened
    similarity = np.dot(whiten(store.features(candidate.label).rows), whiten(query))
    figures = "".join(
        f"<figure>{_image(store.thumbnail(examples[i].id), examples[i].path or '')}"
        f"<figcaption>id {examples[i].id}, cosine {similarity[i]:.2f}</figcaption></figure>"
        for i in np.argsort(-similarity)[:_EXAMPLES_SHOWN]
    )
    return f"<div>{title}{figures}</div>"


def _image(jpeg: bytes, title: str) -> str:
    source, title = base64.b64encode(jpeg).decode(), html.escape(title)
    return f'<img src="data:image/jpeg;base64,{source}" alt="{title}" title="{title}">'
