"""usage: dynfew predict --gallery=FILE PATH...

Names each image, and says whether it is one of the gallery's classes at all. A PATH is an image, a
folder or a CSV with a `path` column.
"""

import contextlib
import csv
import sys
from collections.abc import Callable
from pathlib import Path

from absl import flags
from tqdm import tqdm

from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.cli.output import percent, print_json, spreadsheet_cell, table_line, text_width
from dynfew.data.folders import as_label
from dynfew.data.sources import unlabelled
from dynfew.errors import DynfewError, log
from dynfew.gallery.answers import Prediction

Printer = Callable[[Prediction], object]


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    flags.DEFINE_string("label", None, "Also answer: is the image of this class?", values)
    flags.DEFINE_integer("top_k", 5, "Classes to list in jsonl.", 1, flag_values=values)
    options.define_exact(values)
    options.define_format(values, "jsonl", "csv")
    flags.DEFINE_string("report", None, "Also write this HTML page.", values)


def run(values: flags.FlagValues, paths: list[str]) -> None:
    if not (images := unlabelled(paths)):
        raise DynfewError("give at least one image or folder")
    from dynfew.gallery.prediction import Predictor
    from dynfew.gallery.report import report

    predictor = Predictor(Path(values.gallery))
    label = None if values.label is None else as_label(values.label)
    answers = predictor(
        images, label=label, top_k=values.top_k, exact=values.exact, thumbnails=bool(values.report)
    )
    with (
        report(Path(values.report), predictor) if values.report else contextlib.nullcontext() as add
    ):
        show = _printer(values.format, predictor.labels, ["match_probability"] * bool(label))
        for prediction, item in answers:
            if prediction.error:
                log.error(f"cannot read {prediction.path}: {prediction.error}")
            with tqdm.external_write_mode() if sys.stdout.isatty() else contextlib.nullcontext():
                show(prediction)
            if add:
                add(prediction, item)


def _printer(kind: str, labels: list[str], extra: list[str]) -> Printer:
    """Prints any header, and gives a function that prints one answer."""
    if kind == "jsonl":
        return lambda prediction: print_json(prediction.as_dict(), indent=None)
    if kind == "csv":
        columns = ["path", "label", "probability", "known", "known_probability", *extra, "error"]
        writer = csv.writer(sys.stdout)
        writer.writerow(columns)
        return lambda p: writer.writerow(spreadsheet_cell(getattr(p, name)) for name in columns)
    header = ["label", "probability", "known", *extra, "path"]
    widths = [max(map(text_width, ["label", *labels])), *map(len, header[1:])]
    print(table_line(header, widths))

    def row(p: Prediction) -> None:
        known = "-" if p.error else "yes" if p.known else "no"
        match = [percent(p.match_probability)] * len(extra)
        print(table_line([p.label or "-", percent(p.probability), known, *match, p.path], widths))

    return row


COMMAND = Command(__doc__, define, run, required=["gallery"], takes_arguments=True)

if __name__ == "__main__":
    COMMAND.main()
