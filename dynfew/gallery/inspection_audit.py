"""What `evaluate` adds for an inspection: each product's figures, and where the heat lies."""

from collections.abc import Sequence

import numpy as np

from dynfew.base.storage import Json
from dynfew.gallery.answers import Prediction
from dynfew.sources.inspection import Part
from dynfew.sources.masks import marked

_GOOD_PASSED = 0.95


def by_product(answered: Sequence[tuple[Part, Prediction]], kinds: Sequence[str]) -> Json:
    """`kinds` are the defects that the gallery knows."""
    products: dict[str, list[tuple[Part, Prediction]]] = {}
    for part, answer in answered:
        products.setdefault(part.product or str(answer.product), []).append((part, answer))
    return {product: _figures(some, kinds) for product, some in sorted(products.items())}


def _figures(answered: list[tuple[Part, Prediction]], kinds: Sequence[str]) -> Json:
    from sklearn.metrics import roc_auc_score

    is_good = np.array([part.defect is None for part, _ in answered])
    scores, passed = (
        np.array([getattr(a, x) for _, a in answered]) for x in ("known_probability", "known")
    )
    has_both = 0 < is_good.sum() < len(is_good)
    least = np.quantile(scores[is_good], 1 - _GOOD_PASSED) if has_both else np.inf
    named = [a.label == part.defect for part, a in answered if part.defect in kinds and not a.known]
    return {
        "good": int(is_good.sum()),
        "defects": int((~is_good).sum()),
        "auroc": float(roc_auc_score(is_good, scores)) if has_both else None,
        "good_passed": _mean(passed[is_good]),
        "defects_passed": _mean(passed[~is_good]),
        "defects_passed_at_95": _mean(scores[~is_good] >= least) if has_both else None,
        "defects_named": _mean(named),
        "heat_on_defect": _mean(
            [
                is_on(a.heat_map, marked(p.mask))
                for p, a in answered
                if p.mask and p.defect and a.heat_map is not None
            ]
        ),
    }


def is_on(heat_map: np.ndarray, mask: np.ndarray) -> bool:
    """Whether the hottest cell, or one beside it, holds a part of the mask [H, W]."""
    cell, side = np.unravel_index(heat_map.argmax(), heat_map.shape), len(heat_map)
    rows, columns = (
        slice(max(0, (int(at) - 1) * size // side), (int(at) + 2) * size // side)
        for at, size in zip(cell, mask.shape, strict=True)
    )
    return bool(mask[rows, columns].any())


def _mean(flags: Sequence[bool] | np.ndarray) -> float | None:
    return float(np.mean(flags)) if len(flags) else None
