"""Flags that several commands have."""

import dataclasses
import typing
from typing import Any

from absl import flags

from dynfew import Dataset, DynfewError
from dynfew.settings import Checked
from dynfew.sources.layout import Layout


class _Counts(flags.ArgumentParser[tuple[int, ...]]):
    """`1,2,5` or `1-20`."""

    def parse(self, argument: str) -> tuple[int, ...]:
        counts: list[int] = []
        for part in filter(None, argument.split(",")):
            first, dash, last = part.strip().partition("-")
            if not (first.isdecimal() and (last.isdecimal() or not dash)):
                raise ValueError("give whole numbers, as in 1,2,5 or 1-20")
            if not 0 <= int(last or first) - int(first) < 1000:
                raise ValueError("a range must rise, by less than 1000")
            counts += range(int(first), int(last or first) + 1)
        return tuple(counts)


def define_counts(
    values: flags.FlagValues, name: str, default: tuple[int, ...], about: str
) -> None:
    text = ",".join(map(str, default)) or None
    flags.DEFINE(_Counts(), name, text, about, values)


def define_settings(values: flags.FlagValues, settings: type[Checked]) -> None:
    """A flag for each field."""
    definers: dict[Any, Any] = {
        bool: flags.DEFINE_bool,
        int: flags.DEFINE_integer,
        float: flags.DEFINE_float,
        str: flags.DEFINE_string,
    }
    for field in dataclasses.fields(settings):
        about, choices = field.metadata["about"], field.metadata["choices"]
        if isinstance(field.default, tuple):
            define_counts(values, field.name, field.default, about)
        else:
            define = definers[(typing.get_args(field.type) or [field.type])[0]]
            about = f"<{'|'.join(choices)}>: {about}" if choices else about
            define(field.name, field.default, about, flag_values=values)


def settings_of(values: flags.FlagValues, settings: type[Checked]) -> dict[str, Any]:
    """The fields that were given."""
    names = (field.name for field in dataclasses.fields(settings))
    return {name: values[name].value for name in names if values[name].present}


def define_data(values: flags.FlagValues) -> None:
    flags.DEFINE_string("data", None, "A folder of class folders, or a label file.", values)
    flags.DEFINE_string(
        "dataset", None, "A named set, such as omniglot, fc100 or tfds:NAME.", values
    )
    define_layout(values)
    flags.DEFINE_string(
        "data_dir", None, "A local copy of the named set, or TFDS's directory.", values
    )


def define_layout(values: flags.FlagValues) -> None:
    for name, about in {
        "split": "Which to read, where there are several: train, validation, test or all.",
        "path_column": "The column of a label file that names the images.",
        "label_column": "The column of a label file that holds the labels.",
        "image_root": "The folder that a label file's paths start from.",
        "good_folder": "What good parts' folders are called beside defects, if not `good`.",
    }.items():
        flags.DEFINE_string(name, None, about, values)
    about = "Take every label as it is spelt: `wren` and `Wren.` are two classes, and `NA` is one."
    flags.DEFINE_bool("keep_spellings", False, about, values)
    flags.DEFINE_bool("annotations", True, "Read annotation files, and a table's boxes.", values)


def given(values: flags.FlagValues, *but: str) -> dict[str, Any]:
    """The flags that were given, as the keywords of the same names, which have the defaults."""
    names = (name for name in values if name not in ("gallery", "format", *but))
    return {name: values[name].value for name in names if values[name].present}


def layout_of(values: flags.FlagValues) -> dict[str, Any]:
    return {name: values[name].value for name in Layout.__annotations__ if values[name].present}


def data_of(values: flags.FlagValues) -> str | Dataset:
    if bool(values.data) == bool(values.dataset):
        raise DynfewError("give either --data or --dataset")
    if values.dataset:
        refuse(values, "--dataset", *Layout.__annotations__.keys() - {"split"})
        return Dataset(values.dataset, values.split, values.data_dir)
    refuse(values, "--data", "data_dir")
    return str(values.data)


def define_gallery(values: flags.FlagValues) -> None:
    flags.DEFINE_string("gallery", None, "The gallery's file.", values)


def require_paths(paths: list[str]) -> None:
    if not paths:
        raise DynfewError("give at least one image or folder")


def ids_of(words: list[str]) -> list[int] | None:
    if wrong := [text for text in words if not text.isdecimal()]:
        raise DynfewError(f"an example's id is a number, not {wrong[0]!r}")
    return [*map(int, words)] or None


def define_network(values: flags.FlagValues) -> None:
    about = "A work directory of `dynfew train`; in `enroll`, `none` takes it off."
    flags.DEFINE_string("model", None, about, values)
    define_backbone(values)


def define_backbone(values: flags.FlagValues) -> None:
    about = "siglip2_base (the default), dinov2_small, resnet50, a KerasHub preset or a `pretrain`"
    flags.DEFINE_string("backbone", None, f"{about} directory.", values)


def define_format(values: flags.FlagValues, *formats: str) -> None:
    flags.DEFINE_enum("format", "table", ["table", *formats], "Of the output.", values)


def refuse(values: flags.FlagValues, beside: str, *names: str) -> None:
    """A flag that would be ignored is a mistake."""
    for name in names:
        if values[name].present:
            raise DynfewError(f"--{name} does not go with {beside}")


def define_run(values: flags.FlagValues, settings: type[Checked]) -> None:
    define_data(values)
    flags.DEFINE_string("workdir", None, "For the result, checkpoints and summaries.", values)
    define_settings(values, settings)


def define_exact(values: flags.FlagValues) -> None:
    flags.DEFINE_bool("exact", False, "Float32 and full decoding, as an export computes.", values)
