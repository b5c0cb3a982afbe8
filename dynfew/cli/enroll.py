"""usage: dynfew enroll --gallery=FILE PATH...

Adds photos to a gallery, and creates it if need be. A PATH is a folder of class folders, a folder
of one class, a label file, an annotation tool's export, another gallery or, with --label, an image.
All flags but --sync also work without one.
"""

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.cli.output import percent

_TARGETS = {
    "accept_rate": "Share of true members to accept as known; 0.95 until set.",
    "max_error": "Share of sure answers that may be wrong; 0.05 until set.",
    "stranger_share": "Share of strangers among the photos to be named; 0.1 until set.",
}


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    options.define_network(values)
    flags.DEFINE_string("label", None, "Put every image in this class.", values)
    flags.DEFINE_bool("sync", False, "Also drop and relabel, to mirror the PATHs.", values)
    about = "Let --sync drop whole classes or over half of all, and --inspection convert classes."
    flags.DEFINE_bool("force", False, about, values)
    flags.DEFINE_string("unlabelled", None, "A pile of photos that improves the fit.", values)
    flags.DEFINE_bool("dry_run", False, "Say what would change, and change nothing.", values)
    flags.DEFINE_string("strangers", None, "Photos that are none of the classes.", values)
    flags.DEFINE_bool(
        "inspection", None, "Each class is a product's good parts. It is stored.", values
    )
    flags.DEFINE_string(
        "defects", None, "Faulty parts: a folder for each kind, or a label file.", values
    )
    flags.DEFINE_bool("rotation", None, "An inspection's parts may lie at any angle.", values)
    flags.DEFINE_bool("names", None, "Also use what the labels say. It is stored.", values)
    flags.DEFINE_string(
        "description", None, "Words for the class of --label, which then needs no photos.", values
    )
    for name, about in _TARGETS.items():
        flags.DEFINE_float(name, None, about, flag_values=values)
    options.define_exact(values)
    options.define_layout(values)


def run(values: flags.FlagValues, paths: list[str]) -> None:
    done = dynfew.Gallery(values.gallery).enroll(paths, **options.given(values))
    counts = [f"{done.added} added", f"{done.unchanged} unchanged"]
    if values.sync:
        counts += [f"{done.relabelled} relabelled", f"{done.removed} removed"]
    if values.unlabelled:
        counts.append(f"{done.unlabelled} added to the pile")
    if values.defects or done.defects:
        counts.append(f"{done.defects} added to the defects")
    if values.strangers or done.strangers:
        counts.append(f"{done.strangers} added to the counter-examples")
    if values.label and (values.description or (values.names and not paths)):
        counts.append("1 class described")
    if skipped := len(done.conflicts) + len(done.unreadable):
        counts.append(f"{skipped} skipped")
    print(("dry run: " if values.dry_run else "") + ", ".join(counts))
    if done.before and done.after:
        for name, *shares in zip(
            ("accuracy", "strangers accepted"), done.before, done.after, strict=True
        ):
            print("cross-validated {}: {} before, {} after".format(name, *map(percent, shares)))


COMMAND = Command(__doc__, define, run, required=["gallery"], takes_arguments=True)

if __name__ == "__main__":
    COMMAND.main()
