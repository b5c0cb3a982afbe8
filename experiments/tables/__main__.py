"""Writes the figures in results/ into the docs, and draws the plot.

usage: python -m experiments.tables
"""

from experiments.tables import DOCS, PAGES, filled, ke, recorded

for path in PAGES:
    path.write_text(filled(path.read_text("utf-8")), "utf-8")
figure = ke.convergence({"fc100": recorded("ke_fc100")})
figure.savefig(DOCS / "convergence.png", dpi=100)
