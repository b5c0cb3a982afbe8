"""usage: dynfew history --gallery=FILE

Lists the changes to a gallery, oldest first, each with the state that it led to.
"""

import dataclasses

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.cli.output import print_json, print_table


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    options.define_format(values, "json")


def run(values: flags.FlagValues, _: list[str]) -> None:
    changes = dynfew.Gallery(values.gallery).history()
    if values.format == "json":
        print_json({"changes": [dataclasses.asdict(change) for change in changes]})
    else:
        rows = [(x.time, x.state or "-", x.action, x.description) for x in changes]
        print_table(["time", "state", "action", "change"], rows)


COMMAND = Command(__doc__, define, run, required=["gallery"])

if __name__ == "__main__":
    COMMAND.main()
