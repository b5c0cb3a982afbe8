"""Inspections, and where heat maps point."""

import numpy as np

from dynfew.base.storage import Json
from experiments.tables.cells import Maker, Table, recorded, share, with_mean

_COLUMNS = {
    "AUROC": "auroc",
    "Defects passed, at 95% of good parts": "at_95",
    "Good parts passed": "good_passed",
    "Defects passed": "bad_passed",
    "Good parts called good": "good_sure",
    "Defects called good": "bad_sure",
    "Peak on or beside the defect": "heat",
}


def _inspection(result: Json) -> Table:
    yield "(%)", *_COLUMNS, "Shifted parts passed", "Turned parts passed"
    rows = {name: each["dynfew"] for name, each in result["products"].items()}
    yield from with_mean(rows, [*_COLUMNS.values(), "shifted", "turned"])


def _variants(result: Json) -> Table:
    products = [*result["products"].values()]
    yield "Mean (%)", *_COLUMNS
    for name in ("All products in one gallery", "Alone, on the same defects", "With 3 defects"):
        yield name, *(share(np.mean([x[name][key] for x in products])) for key in _COLUMNS.values())


def _named(result: Json) -> Table:
    yield "Refused defects that get its name (%)", *result["products"]
    for title, kind in (("Of the enrolled kind", "own"), ("Of other kinds", "others")):
        counts = [(x["named"][kind], x["refused"][kind]) for x in result["products"].values()]
        yield title, *(share(named / refused) if refused else "" for named, refused in counts)


def _peers(result: Json) -> Table:
    products, ours = result["products"], recorded("inspection")["products"]
    yield "AUROC (%)", *products, "Mean", "Defects passed, at 95% of good parts", "Photos a second"
    for method in next(iter(products.values())):
        rows = [ours[name].get(method, {}) | each[method] for name, each in products.items()]
        auroc, at_95, rate = (np.mean([x[key] for x in rows]) for key in ("auroc", "at_95", "rate"))
        yield method, *(share(x["auroc"]) for x in rows), share(auroc), share(at_95), f"{rate:.1f}"


def _logo_heat(result: Json) -> Table:
    yield "Photos", "Peak in the logo's box (%)", "By chance (%)"
    yield result["photos"], share(result["in_box"]), share(result["by_chance"])


TABLES: dict[str, Maker] = {
    "inspection": _inspection,
    "inspection:variants": _variants,
    "inspection:named": _named,
    "inspection_peers": _peers,
    "logo_heat": _logo_heat,
}
