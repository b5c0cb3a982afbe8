"""Writes the figures in results/ into the docs.

usage: python -m experiments.tables
"""

from experiments.tables import PAGES, filled

for path in PAGES:
    path.write_text(filled(path.read_text("utf-8")), "utf-8")
