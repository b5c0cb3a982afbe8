"""The docs' tables, made from results/. A page marks each with <!-- NAME --> and <!-- end -->."""

import json
import re
from pathlib import Path

from dynfew.storage import Json
from experiments.tables import galleries, ke, papers, speed
from experiments.tables.cells import Maker

_FOLDER = Path(__file__).parent.parent
DOCS, RESULTS = _FOLDER.parent / "docs", _FOLDER / "results"
PAGES = [DOCS / f"{name}.md" for name in ("accuracy", "results", "performance")]

# A result file's first table has its name. Any others add a colon and a word.
_MAKERS: dict[str, Maker] = galleries.TABLES | ke.TABLES | papers.TABLES | speed.TABLES


def recorded(name: str) -> Json:
    return dict(json.loads((RESULTS / f"{name}.json").read_text("utf-8")))


def _minutes(timed: Json) -> str:
    return f"{max(1, round(timed['seconds'] / 60))} min"


def _markdown(name: str) -> str:
    source = name.partition(":")[0]
    result = recorded(source)
    header, *rows = _MAKERS[name](result)
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
    if name == source:
        note = f"Run in {_minutes(result)} on {result['hardware']}"
        if lowered := result.get("lowered"):
            note += f", after {_minutes(lowered)} of XLA training steps lowered to StableHLO"
            note += f" and run through {lowered['through']}"
        lines += ["", f"{note}."]
    return "\n".join(lines)


def filled(page: str) -> str:
    return re.sub(
        r"<!-- ([\w:]+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{_markdown(found[1])}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )
