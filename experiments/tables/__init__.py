"""The docs' tables, made from results/. A page marks each with <!-- NAME --> and <!-- end -->."""

import json
import re
from pathlib import Path

from experiments.tables import galleries, papers, speed
from experiments.tables.cells import Maker

_FOLDER = Path(__file__).parent.parent
PAGES = [_FOLDER.parent / "docs" / f"{name}.md" for name in ("results", "papers", "performance")]

# A result file's first table has its name. Any others add a colon and a word.
_MAKERS: dict[str, Maker] = galleries.TABLES | papers.TABLES | speed.TABLES


def _markdown(name: str) -> str:
    source = name.partition(":")[0]
    result = json.loads((_FOLDER / "results" / f"{source}.json").read_text("utf-8"))
    header, *rows = _MAKERS[name](result)
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)]
    if name == source:
        minutes = max(1, round(result["seconds"] / 60))
        lines += ["", f"Run in {minutes} min on {result['hardware']}."]
    return "\n".join(lines)


def filled(page: str) -> str:
    return re.sub(
        r"<!-- ([\w:]+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{_markdown(found[1])}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )
