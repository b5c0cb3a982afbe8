"""usage: dynfew export (--gallery=FILE | --model=DIR | --backbone=NAME) --output=BASE
           [--unlabelled=PATH]

Writes a SavedModel for TF Serving to BASE/<next number>, and prints that path. With
--format=litert, a gallery becomes one file for devices: BASE, if that ends in .tflite.
--format=csv and --format=folders give a gallery's examples, and --format=gallery a copy to hand on,
without paths or history.
"""

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.settings import DEFAULT_SHOTS, EXPORT_FORMATS


def define_served(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    options.define_network(values)
    about = "Some 20 photos of the domain, which make yes/no answers far more accurate."
    flags.DEFINE_string("unlabelled", None, about, values)
    about = "Counts that get signatures of their own."
    options.define_counts(values, "shots", DEFAULT_SHOTS, about)


def define(values: flags.FlagValues) -> None:
    define_served(values)
    flags.DEFINE_string("output", None, "The model's base path on the server.", values)
    flags.DEFINE_enum("format", "saved_model", EXPORT_FORMATS, "What to write.", values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    if sum(map(bool, (values.model, values.gallery, values.backbone))) != 1:
        raise dynfew.DynfewError("give either --model or --gallery or --backbone")
    if values.format != "saved_model":
        options.refuse(values, f"--format={values.format}", "model", "backbone", "shots")
    settings = {"shots": values.shots, "unlabelled": values.unlabelled}
    if values.gallery:
        gallery = dynfew.Gallery(values.gallery)
        print(gallery.export(values.output, format=values.format, **settings))
    else:
        print(dynfew.export(values.model, values.output, backbone=values.backbone, **settings))


COMMAND = Command(__doc__, define, run, required=["output"])

if __name__ == "__main__":
    COMMAND.main()
