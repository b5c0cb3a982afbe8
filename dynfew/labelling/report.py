"""Self-contained HTML pages: of predictions, and of an evaluation.

They are made to be passed on, so they name an enrolled example by its id and never by its path.
"""

import base64
import collections
import contextlib
import html
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from dynfew.base import disk
from dynfew.base.storage import Json
from dynfew.errors import DynfewError
from dynfew.gallery.answers import Candidate, Prediction
from dynfew.gallery.prediction import Predictor
from dynfew.gallery.store.tables import Store, transaction
from dynfew.images import reading
from dynfew.images.thumbnails import thumbnail
from dynfew.labelling.plot import curve_svg

_SIDE, _PART_SIDE = 128, 448
_CLASSES_SHOWN = 3
_MOST_ERRORS = 200
_MOST_IN_MATRIX = 40
# Every release has begun its pages with this.
_START = '<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>dynfew '
_HEAD = """</title>
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 14px/1.4 system-ui, sans-serif; margin: 2em; color: #1c2128; background: white }
section { display: flex; flex-wrap: wrap; gap: 1.5em; padding: 1em 0; border-top: 1px solid #ccc }
section > div { width: 268px; overflow-wrap: anywhere }
figure { display: inline-block; margin: 0 6px 0 0 }
img { width: 128px; height: 128px; object-fit: contain; background: #f3f4f6; display: block }
figcaption, small { color: #57606a; font-size: 12px }
.part > div:first-child { width: 912px; max-width: 100% }
.part img.query { width: 448px; height: auto; max-height: 448px; max-width: 100% }
body { display: flex; flex-direction: column }
h1 { order: -2 } #totals { order: -1; font-size: 17px }
p { margin: 0 0 .4em }
table { border-collapse: collapse }
td { border: 1px solid #e5e7eb; min-width: 2em; height: 2em; text-align: center }
th { font-weight: normal; text-align: right; padding: 0 .5em }
thead th { writing-mode: sideways-lr; text-align: left; padding: .5em 0 }
.sure, .good { color: #116329 } .unsure { color: #9a6700 } .none { color: #57606a }
.error, .defective { color: #b42318 }
</style>
"""


def require_page(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise DynfewError(f"the report's name must end in .html, and {path} does not")
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_START)) not in (_START.encode(), b""):
                raise DynfewError(f"{path} was not written by dynfew: choose another name")


@contextlib.contextmanager
def _page(path: Path, title: str) -> Iterator[Callable[[str], object]]:
    """Gives a function that adds HTML. The page appears when the block ends."""
    with disk.replacing(path) as file:
        file.write(f"{_START}{title.lower()}{_HEAD}<h1>{title}</h1>\n".encode())
        yield lambda text: file.write(text.encode())


def reported(
    path: Path, gallery: Path, answers: Iterator[tuple[Prediction, bytes]]
) -> Iterator[Prediction]:
    """Passes predictions on, and writes a row for each with its picture."""
    totals = collections.Counter[str]()
    with _page(path, "Predictions") as write:
        write("<p>Each image, then the nearest examples of what it may be.</p>\n")
        for prediction, picture in answers:
            write(_row(prediction, picture, gallery))
            totals[prediction.verdict or "unreadable"] += 1
            yield prediction
        # They are known last, and the style shows them first.
        counts = ", ".join(f"<b>{count}</b> {verdict}" for verdict, count in totals.most_common())
        write(f'<p id="totals">{totals.total()} photos: {counts}.</p>\n')


def write_evaluation(path: Path, audit: Json, predictor: Predictor) -> None:
    kinds = {
        "errors": "Wrong class",
        "admitted": "Strangers accepted",
        "refused": "Members refused",
    }
    with _page(path, "Evaluation") as write:
        shares = (audit[name] for name in ("accuracy", "members_accepted", "strangers_accepted"))
        accuracy, members, strangers = ("none" if x is None else f"{x:.1%}" for x in shares)
        write(_sentences(audit["budget"]["summary"]))
        write(
            f"<p>Accuracy <b>{accuracy}</b> on {audit['members']} photos ({audit['method']}). "
            f"Members accepted: {members}. Strangers accepted: {strangers}.</p>\n"
        )
        for product, figures in audit.get("products", {}).items():
            text = ", ".join(
                f"{name.replace('_', ' ')} {value:.1%}"
                for name, value in figures.items()
                if isinstance(value, float)
            )
            write(f"<p><b>{html.escape(product)}</b>: {text}.</p>\n")
        if curve := audit.get("curve"):
            write(f"<h2>With fewer examples</h2>{curve_svg(curve['points'])}")
            write(_sentences(curve["summary"]))
        if against := audit.get("against"):
            write(f"<h2>Comparison</h2>{_sentences(against['summary'])}")
            write(_heading("Changed answers, the worst first", against["changed"]))
            write(f"<section>{''.join(map(_change, against['changed'][:_MOST_ERRORS]))}</section>")
        for key in filter(audit.get, kinds):
            write(_heading(kinds[key], audit[key]))
            for row in _mistakes(audit[key][:_MOST_ERRORS], predictor):
                write(row)
        write(_matrix(audit))


def _sentences(lines: list[str]) -> str:
    return "".join(f"<p><b>{html.escape(x[0].upper() + x[1:])}.</b></p>\n" for x in lines)


def _heading(title: str, rows: list[Json]) -> str:
    cut = f", of which {_MOST_ERRORS} are shown" if len(rows) > _MOST_ERRORS else ""
    return f"<h2>{title}: {len(rows)}{cut}</h2>\n"


def _photo(row: Json) -> reading.File:
    return reading.Region(Path(row["path"]), row["box"]) if "box" in row else Path(row["path"])


def _change(row: Json) -> str:
    parts = [f"<p>Labelled <b>{html.escape(row['label'])}</b></p>"]
    for title, side in (("This gallery", ""), ("The other", "other_")):
        label, verdict = row[f"{side}predicted"], row[f"{side}verdict"]
        colour = verdict if label == row["label"] or verdict == "none" else "error"
        parts.append(f'<p class="{colour}">{title}: {html.escape(label)} ({verdict})</p>')
    with contextlib.suppress(reading.UnreadableImageError):  # It may be gone by now.
        parts.append(_figure(thumbnail(_photo(row), _SIDE), html.escape(row["path"]), "query"))
    return f"<div>{''.join(parts)}</div>"


def _mistakes(mistakes: list[Json], predictor: Predictor) -> Iterator[str]:
    photos = [_photo(each) for each in mistakes if "id" not in each]
    answers = predictor(photos, top_k=_CLASSES_SHOWN, cached=True, pictures=True)
    for mistake in mistakes:
        truth = f"<p>Labelled <b>{html.escape(mistake['label'])}</b></p>"
        if "id" not in mistake:
            prediction, item = next(answers)
            yield _row(prediction, item.picture, predictor.path, truth)
            continue
        # An enrolled example would only find itself, so it is shown beside the other class.
        with transaction(predictor.path) as store:
            own = _example(store, mistake["id"], "")
            is_there = mistake["predicted"] in store.roles()
            examples = store.examples(mistake["predicted"]) if is_there else []
            others = (example.id for example in examples if example.id != mistake["id"])
            figures = "".join(_example(store, other, "") for other in itertools.islice(others, 2))
        title = _title(Candidate(mistake["predicted"], mistake["probability"]))
        yield f"<section><div>{truth}{own}</div><div>{title}{figures}</div></section>\n"


def _matrix(audit: Json) -> str:
    """Of a large gallery, only the most confused classes."""
    counts = {(c["label"], c["predicted"]): c["count"] for c in audit["confusions"]}
    ranked = dict.fromkeys([*itertools.chain(*counts), *audit["classes"]])
    labels = sorted([*ranked][:_MOST_IN_MATRIX])
    rows = [
        "<thead><tr><th></th>",
        *(f"<th>{html.escape(x)}</th>" for x in labels),
        "</tr></thead>",
    ]
    for label in (x for x in labels if x in audit["classes"]):  # A defect is only an answer.
        tested, accuracy = (audit["classes"][label][key] for key in ("tested", "accuracy"))
        counts[label, label] = round(tested * (accuracy or 0))
        rows.append(f"<tr><th>{html.escape(label)}</th>")
        for other in labels:
            count = counts.get((label, other), 0)
            colour = "46 160 67" if other == label else "229 83 75"
            shade = 0.15 + 0.6 * count / tested if count else 0
            rows.append(f'<td style="background: rgb({colour} / {shade:.2f})">{count or ""}</td>')
        rows.append("</tr>")
    note = "<p>Rows are true classes, and columns answers.</p>"
    return f"<h2>Confusion matrix</h2>{note}<table>{''.join(rows)}</table>\n"


def _row(prediction: Prediction, picture: bytes, gallery: Path, truth: str = "") -> str:
    name = f"<small>{html.escape(prediction.path or '')}</small>"
    if prediction.error:
        error = html.escape(prediction.error)
        return f'<section><div><p class="error">Unreadable: {error}</p>{name}</div></section>\n'
    side = _PART_SIDE if prediction.product else _SIDE
    confidence = f"confidence: {_percent(prediction.confidence or 0)}"
    figures = _figure(thumbnail(picture, side), confidence, "query")
    if prediction.heat_map is not None:
        caption = (
            "what matched" if prediction.known and not prediction.product else "what did not match"
        )
        spot = None if prediction.known else prediction.spot
        figures += _figure(thumbnail(picture, side, prediction.heat_map, spot), caption, "query")
    # A transaction for each row, so that a long report keeps no writer waiting.
    with transaction(gallery) as store:
        if product := prediction.product:
            heading = f"<p>Inspected as {html.escape(product)}</p>"
            classes = _class(heading, product, prediction, store)
        else:
            best = prediction.top[:_CLASSES_SHOWN]
            classes = "".join(_class(_title(x), x.label, prediction, store) for x in best)
    # A row that comes with its `truth` is a mistake, and so is never green.
    colour = "error" if truth else prediction.verdict
    title = f'<p><b class="{colour}">{html.escape(_headline(prediction))}</b></p>'
    start = '<section class="part">' if prediction.product else "<section>"
    return f"{start}<div>{title}{figures}{truth}{name}</div>{classes}</section>\n"


def _headline(prediction: Prediction) -> str:
    verdict, label = str(prediction.verdict).capitalize(), prediction.label
    if prediction.verdict == "none":
        return "None of these"
    if prediction.product and label in (prediction.verdict, prediction.product):
        return verdict
    return f"{verdict}: {label}?" if prediction.verdict == "unsure" else f"{verdict}: {label}"


def _class(title: str, label: str, prediction: Prediction, store: Store) -> str:
    nearest = (each for each in prediction.nearest if each.label == label)
    figures = "".join(_example(store, x.id, f", similarity {x.similarity:.2f}") for x in nearest)
    return f"<div>{title}{figures}</div>"


def _title(candidate: Candidate) -> str:
    share = f"<small>{_percent(candidate.probability)} among the classes</small>"
    return f"<p>{html.escape(candidate.label)} {share}</p>"


def _percent(share: float) -> str:
    """Never rounded up to certainty."""
    return f"{min(share, 0.999):.1%}"


def _example(store: Store, example: int, note: str) -> str:
    """Nothing, if it was removed while the page was being written."""
    picture = store.picture(example)
    return _figure(thumbnail(picture, _SIDE), f"id {example}{note}") if picture else ""


def _figure(jpeg: bytes, caption: str, kind: str = "example") -> str:
    source = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
    image = f'<img class="{kind}" src="{source}" alt="">'
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"
