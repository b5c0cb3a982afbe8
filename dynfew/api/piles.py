"""Photos that have no labels yet."""

from typing import Unpack

from dynfew.errors import DynfewError
from dynfew.gallery.answers import Suggestion
from dynfew.images.reading import ImageLike
from dynfew.sources.inputs import Images, unlabelled
from dynfew.sources.layout import Layout, checked


def list_images(images: Images, **layout: Unpack[Layout]) -> list[ImageLike]:
    """Each single image, in the order in which `predict`, `embed` and `suggest` take them."""
    return unlabelled(images, checked(layout))


def require_count(count: int) -> None:
    if count < 1:
        raise DynfewError(f"count must be at least 1, not {count}")


def suggest(
    images: Images, count: int = 10, *, backbone: str | None = None, **layout: Unpack[Layout]
) -> list[Suggestion]:
    """Typical and varied photos, to start a gallery with."""
    require_count(count)
    sources = list_images(images, **layout)
    from dynfew.labelling.suggest import Pile
    from dynfew.model.opening import open_model

    return Pile(sources, open_model(None, backbone), None).suggest(count)
