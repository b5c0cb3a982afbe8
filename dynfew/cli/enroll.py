"""usage: dynfew enroll --gallery=FILE PATH...

Adds photos to a gallery, and creates it if need be. A PATH is a folder of class folders, a folder
of one class, a CSV with `path` and `label` columns or, with --label, an image. --model and
--accept_rate also work without one.
"""

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    options.define_network(values)
    flags.DEFINE_string("label", None, "Put every image in this class.", values)
    flags.DEFINE_bool("sync", False, "Also drop and relabel, to mirror the PATHs.", values)
    flags.DEFINE_bool("dry_run", False, "Say what would change, and change nothing.", values)
    flags.DEFINE_float(
        "accept_rate", None, "Share of true members to accept; 0.95 until set.", flag_values=values
    )
    options.define_exact(values)


def run(values: flags.FlagValues, paths: list[str]) -> None:
    names = ("label", "model", "backbone", "sync", "dry_run", "accept_rate", "exact")
    settings = {name: getattr(values, name) for name in names}
    done = dynfew.Gallery(values.gallery).enroll(paths, **settings)
    counts = f"{done.added} added, {done.unchanged} unchanged"
    counts += f", {done.relabelled} relabelled, {done.removed} removed" * values.sync
    skipped = len(done.conflicts) + len(done.unreadable)
    print("dry run: " * values.dry_run + counts + f", {skipped} skipped" * bool(skipped))


COMMAND = Command(__doc__, define, run, required=["gallery"], takes_arguments=True)

if __name__ == "__main__":
    COMMAND.main()
