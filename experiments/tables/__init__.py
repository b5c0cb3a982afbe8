"""The docs' tables, made from results/. A page marks each with <!-- NAME --> and <!-- end -->."""

import re
from pathlib import Path

from experiments.tables import (
    adapters,
    advice,
    constants,
    galleries,
    inspection,
    ke,
    membership,
    papers,
    speed,
    verdicts,
)
from experiments.tables.cells import Maker
from experiments.tables.cells import recorded as recorded

DOCS = Path(__file__).parents[2] / "docs"
PAGES = [DOCS / f"{name}.md" for name in ("accuracy", "results", "performance")]

# A result file's first table has its name. Any others add a colon and a word.
_MAKERS: dict[str, Maker] = {
    name: maker
    for x in (
        adapters,
        advice,
        constants,
        galleries,
        inspection,
        ke,
        membership,
        papers,
        speed,
        verdicts,
    )
    for name, maker in x.TABLES.items()
}


def _markdown(name: str) -> str:
    source = name.partition(":")[0]
    result = recorded(source)
    header, *rows = _MAKERS[name](result)
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
    if name == source:
        minutes, version = max(1, round(result["seconds"] / 60)), result["version"]
        lines += [
            "",
            f"Run with dynfew {version}, in {minutes} min on {result['hardware']}.",
        ]
    return "\n".join(lines)


def filled(page: str) -> str:
    return re.sub(
        r"<!-- ([\w:]+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{_markdown(found[1])}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )
