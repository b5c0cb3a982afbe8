"""What a gallery gains or loses when one of its constants changes."""

from dynfew.base.storage import Json
from experiments.tables.cells import Maker, Table


def _changes(result: Json) -> Table:
    yield "Points of accuracy / of strangers' AUROC", "Value", "At 0", "Halved", "Doubled"
    for name, row in result["constants"].items():
        pairs = ([f"{100 * mean:+.1f}" for mean, _ in x] for x in row["changes"].values())
        yield f"`{name}`", row["value"], *(" / ".join(x).replace("-0.0", "+0.0") for x in pairs)


TABLES: dict[str, Maker] = {"constants": _changes}
