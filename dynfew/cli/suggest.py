"""usage: dynfew suggest [--gallery=FILE] --count=N PATH...

Names the photos most worth labelling, each with its reason: typical and varied ones or, with a
gallery, the least known groups, photos of weak classes and doubtful ones.
"""

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.cli.output import csv_printer, print_json, print_table

_COLUMNS = ["path", "reason"]


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    flags.DEFINE_integer("count", 10, "How many photos to name.", 1, flag_values=values)
    options.define_backbone(values)
    options.define_format(values, "jsonl", "csv")
    options.define_layout(values)


def run(values: flags.FlagValues, paths: list[str]) -> None:
    options.require_paths(paths)
    if values.gallery:
        options.refuse(values, "--gallery", "backbone")
        (gallery := dynfew.Gallery(values.gallery)).classes()  # Refuses a mistyped name.
        found = gallery.suggest(paths, **options.given(values))
    else:
        found = dynfew.suggest(paths, **options.given(values))
    rows = [(each.path, each.reason) for each in found]
    if values.format == "table":
        print_table(_COLUMNS, rows)
        return
    show = csv_printer(_COLUMNS) if values.format == "csv" else None
    for row in rows:
        show(row) if show else print_json(dict(zip(_COLUMNS, row, strict=True)), indent=None)


COMMAND = Command(__doc__, define, run, takes_arguments=True)

if __name__ == "__main__":
    COMMAND.main()
