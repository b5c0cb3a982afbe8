"""usage: dynfew predict --gallery=FILE PATH...

Names each image, with a verdict: `sure`, `unsure`, or `none` of the classes. A PATH is an image, a
folder, a label file, an s3:// or gs:// prefix, or - for a list on standard input.
"""

import contextlib
import sys
from collections.abc import Callable

from absl import flags
from tqdm import tqdm

import dynfew
from dynfew import Prediction
from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.cli.output import csv_printer, percent, print_json, table_line, text_width
from dynfew.errors import log

Printer = Callable[[Prediction], object]


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    flags.DEFINE_string("label", None, "Also answer: is the image of this class?", values)
    flags.DEFINE_integer("top_k", 5, "Classes to list in jsonl.", 1, flag_values=values)
    options.define_exact(values)
    options.define_layout(values)
    options.define_format(values, "jsonl", "csv")
    flags.DEFINE_string("report", None, "Also write this HTML page.", values)
    flags.DEFINE_string(
        "output", None, "A .csv, .jsonl or .parquet file. The same command resumes.", values
    )
    flags.DEFINE_string("cluster", None, "With --output: the address of a Ray cluster.", values)


def run(values: flags.FlagValues, paths: list[str]) -> None:
    options.require_paths(paths)
    gallery = dynfew.Gallery(values.gallery)
    if values.output or values.cluster:
        options.refuse(values, "--output", "format", "top_k", "report")
        rows, resumed, errors = gallery.predict(paths, **options.given(values))
        print(f"{rows} rows in {values.output}, {resumed} of them from an earlier run")
        if errors:
            log.error(f"{errors} photo(s) could not be read")
        return
    answers = gallery.stream(paths, **options.given(values, "output", "cluster"))
    show = _printer(values.format, gallery, ["match_probability"] if values.label else [])
    for prediction in answers:
        if prediction.error:
            log.error(f"cannot read {prediction.path}: {prediction.error}")
        with tqdm.external_write_mode() if sys.stdout.isatty() else contextlib.nullcontext():
            show(prediction)
            sys.stdout.flush()


def _printer(kind: str, gallery: dynfew.Gallery, extra: list[str]) -> Printer:
    """Prints any header, and gives a function that prints one answer."""
    if kind == "jsonl":
        return lambda prediction: print_json(prediction.as_dict(), indent=None)
    if kind == "csv":
        columns = ["path", "label", "probability", "known", "known_probability", *extra, "error"]
        columns += ["verdict", "confidence"]  # Last, for programs that read columns by place.
        columns += ["product", "spot"] if gallery.summary().kind == "inspection" else []
        show = csv_printer(columns)
        # An unreadable file is not `known`, which keeps that column's type in pandas.
        return lambda p: show([bool(p.known) if x == "known" else getattr(p, x) for x in columns])
    header = ["verdict", "label", "confidence", *extra, "path"]
    labels = ["defective", *gallery.classes(), *gallery.defects()]
    widths = [len("defective"), max(map(text_width, labels)), *map(len, header[2:])]
    print(table_line(header, widths))

    def row(p: Prediction) -> None:
        shares = [p.confidence and min(p.confidence, 0.999), *(getattr(p, x) for x in extra)]
        place = f"{p.path} {p.box}" if p.box else p.path
        print(table_line([p.verdict or "-", p.label or "-", *map(percent, shares), place], widths))

    return row


COMMAND = Command(__doc__, define, run, required=["gallery"], takes_arguments=True)

if __name__ == "__main__":
    COMMAND.main()
