"""Which terms make up a gallery's score, and how much each counts."""

from collections.abc import Mapping
from typing import NamedTuple

from dynfew.features import Array
from dynfew.scoring.described import Aids


class Choice(NamedTuple):
    weight: float
    variant: float


class Options(NamedTuple):
    """What cross-validation may choose for a term. The first of each is the usual one."""

    weights: tuple[float, ...]
    variants: tuple[float, ...] = (1.0,)


Recipe = dict[str, Choice]


def options(classes: int, has_patches: bool, patches_first: bool, aids: Aids) -> dict[str, Options]:
    """Patches come first where they have been tuned or trained, and else must earn a place.

    Either way, the other term is a way out for a gallery that the first does not suit.
    """
    if classes == 1:
        return {"inspection": Options((1.0,)), "vector": Options((0.0,))}
    found = {"vector": Options((1.0,), (1.0, 0.25, 4.0, 1000.0))}
    if patches_first:
        found = {"attention": Options((1.0,)), "vector": Options((0.0, 0.5, 4.0))}
    elif has_patches:
        found["attention"] = Options((0.0, 2.0, 8.0))
    if aids.pile is not None:
        found["pile"] = Options((3.0, 0.0))
    if aids.trained is not None:
        found["correction"] = Options((1.0, 0.0, 0.5, 2.0))
    return found | {"likeness": Options((0.5,))}


def combine(recipe: Recipe, parts: Mapping[str, Array]) -> tuple[Array, Array]:
    """Each term's scores [Q, C] to class scores and memberships [Q, C].

    Class scores say which class it is. Memberships say whether it is of that class at all.
    """
    weights = {name: choice.weight for name, choice in recipe.items() if choice.weight}
    nearness = weights.pop("likeness", 0)
    total = sum(weight for name, weight in weights.items() if name != "correction")
    scores = sum(weight / total * parts[name] for name, weight in weights.items())
    return scores, scores + nearness * parts["likeness"] if nearness else scores
