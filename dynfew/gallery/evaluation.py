"""`evaluate --gallery`: the audit and, on the same photos, a comparison and a curve."""

from pathlib import Path

from dynfew.base.storage import Json
from dynfew.errors import DynfewError
from dynfew.gallery import advice
from dynfew.gallery.audit import audit, on_photos
from dynfew.gallery.comparison import compare
from dynfew.gallery.prediction import Predictor
from dynfew.sources.layout import Layout


def evaluate(
    predictor: Predictor, photos: Path | None, layout: Layout, other: Predictor | None, curve: bool
) -> Json:
    """With an `other` gallery, every figure is of the photos that are new to both."""
    contents, theirs, new = predictor.contents(), None, None
    if other and photos:
        if other.classifier.verdicts != predictor.classifier.verdicts:
            raise DynfewError("a classifier and an inspection cannot be compared")
        theirs = on_photos(other, photos, layout, other.contents())
        new = {each.photo for each in (*theirs.members, *theirs.strangers)}
    tested = on_photos(predictor, photos, layout, contents, new) if photos else None
    figures = audit(predictor, contents, tested)
    if other and tested and theirs:
        figures["against"] = compare(tested, theirs, other.path.name, contents.targets)
    if curve:
        figures["curve"] = advice.curve(predictor, contents, tested)
    return figures
