"""Photos that have no labels yet."""

from typing import Unpack

from dynfew.data.images import ImageLike
from dynfew.data.layout import Layout, checked
from dynfew.data.sources import Images, unlabelled
from dynfew.errors import DynfewError
from dynfew.gallery.answers import Suggestion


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
    from dynfew.gallery.engine import Engine
    from dynfew.gallery.suggestions import Pile
    from dynfew.model.network import open_network

    return Pile(sources, Engine.of(open_network(None, backbone), None), None).suggest(count)
