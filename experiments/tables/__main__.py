"""Writes the figures in results/ into the docs, and draws the plot.

usage: python -m experiments.tables
"""

from experiments.tables import DOCS, PAGES, filled, ke, recorded
from experiments.tables.cells import RESULTS

for path in PAGES:
    path.write_text(filled(path.read_text("utf-8")), "utf-8")
run = [name for name in ke.SETS if (RESULTS / f"ke_{name}.json").exists()]
figure = ke.convergence({name: recorded(f"ke_{name}") for name in run})
figure.savefig(DOCS / "convergence.png", dpi=100)
