"""Speed and memory."""

from dynfew.base.storage import Json
from experiments.tables.cells import BACKBONES, Maker, Table, change
from experiments.tables.galleries import mean_of


def _ms(seconds: float) -> str:
    return f"{1000 * seconds:,.1f} ms"


def _scale(result: Json) -> Table:
    yield "Gallery", "Store and fit", "Score a query", "Backbone", "Peak memory"
    for row in result["results"]:
        backbone, has_patches, classes = row["gallery"]
        yield (
            f"{classes:,} × 5, {BACKBONES[backbone]}" + ", without patches" * (not has_patches),
            f"{row['enrol_seconds']:.1f} s",
            f"{row['query_ms']:.1f} ms",
            f"{row['backbone_ms']:.0f} ms",
            f"{row['peak_gb']:.2f} GB",
        )


def _throughput(result: Json) -> Table:
    backbones = result["backbones"]
    yield "Images a second", *(c for b in backbones for c in (BACKBONES[b], "Cosine"))
    for route in next(iter(backbones.values())):
        cells = []
        for routes in backbones.values():
            (rate, cosine), (usual, _) = routes[route], routes["PyTorch's defaults"]
            cells += [f"{rate:.1f} ({rate / usual:.2f}×)", f"{cosine:.4f}"]
        yield route, *cells


def _fast_path(result: Json) -> Table:
    yield "Change from `--exact` (points)", "Accuracy", "On the worst set", "Members accepted"
    for name, sets in result["backbones"].items():
        for path, title in (("fast", ""), ("mixed", ", exact examples and fast queries")):
            accuracy, accepted = zip(*(each[path] for each in sets.values()), strict=True)
            cells = mean_of(accuracy), min(accuracy), mean_of(accepted)
            yield BACKBONES[name] + title, *(change(*cell) for cell in cells)


def _head_speed(result: Json) -> Table:
    yield "Step", "Time", "Against", "Its time", "Ratio"
    for step, ours, against, theirs in (
        ("5 shots", "factored_5", "Algorithm 1 as written", "literal_5"),
        ("20 shots", "factored_20", "Algorithm 1 as written", "literal_20"),
        ("1 to 20 shots", "mixed", "padding to 20", "factored_20"),
        ("1 to 20 shots", "mixed", "eager TensorFlow", "eager"),
        ("1 to 20 shots", "mixed", "the same head in PyTorch", "pytorch"),
        ("The default head, 1 to 20 shots", "default_mixed", "padding to 20", "default_20"),
    ):
        ratio = f"{result[theirs] / result[ours]:.2f}×"
        yield step, _ms(result[ours]), against, _ms(result[theirs]), ratio
    yield "The first at a new count, with its trace", _ms(result["first_step"]), "", "", ""


def _gpu(result: Json) -> Table:
    ours, theirs = result["dynfew"], result["pytorch"]
    compiled = (
        f"{theirs['pretrain']:,.0f}, or {theirs['pretrain_compiled']:,.0f} compiled in bfloat16"
    )
    yield "Images a second", "dynfew", "PyTorch"
    yield "`pretrain`, ResNet-12 at 84 pixels", f"{ours['pretrain']:,.0f}", compiled
    vectors = f"{theirs['predict']:,.0f}, for vectors alone"
    yield "`predict`, SigLIP 2", f"{ours['predict']:,.0f}", vectors
    yield "The same as a job, to a CSV file", f"{ours['job']:,.0f}", ""
    yield "A process's first `predict`, with the GPU's start", f"{ours['predict_first']:,.0f}", ""


def _overhead(result: Json) -> Table:
    ratio = f"{result['predict'] / result['decode']:.2f}× Pillow's decoding and resizing"
    yield "", "CPU time"
    yield "`predict`, a photo", f"{1000 * result['predict']:.2f} ms ({ratio})"
    for name in ("pretrain", "train"):
        yield f"Python in a step of `{name}`", f"{1000 * result[name]:.2f} ms"


def _attention_speed(result: Json) -> Table:
    yield "", "Time", "Added peak memory", "Ratio"
    for name, key in (("dynfew", "shared"), ("Eq. 2's copies", "copies")):
        seconds, megabytes = result[key]["seconds"], result[key]["megabytes"]
        ratio = seconds / result["shared"]["seconds"]
        yield name, _ms(seconds), f"{megabytes:.0f} MB", f"{ratio:.1f}×"


def _latency(result: Json) -> Table:
    cold, bare = result["cold_predict"], result["import_tensorflow"]
    yield "", "Time"
    yield "`import tensorflow`", f"{bare:.1f} s"
    yield (
        "`predict` on one photo, in a new process",
        f"{cold:.1f} s ({cold / bare:.2f}× the import)",
    )
    yield "`enroll` of one more photo, in a new process", f"{result['cold_enrol']:.1f} s"
    yield "The export's `serving_default`, on one photo", _ms(result["served"]["seconds"])


def _served_memory(result: Json) -> Table:
    peaks = result["served"]["peaks"]
    yield "Images in a request", *peaks
    yield "Peak memory of a loaded export", *(f"{peak:,.0f} MB" for peak in peaks.values())


def _memory(result: Json) -> Table:
    yield "Backbone", "Photos", "Peak memory of `predict`"
    for name, peaks in result["peaks"].items():
        for count, peak in peaks.items():
            yield BACKBONES.get(name, "Conv-4, in TensorFlow"), f"{int(count):,}", f"{peak:,.0f} MB"


def _long_list(result: Json) -> Table:
    yield "Paths", *(f"{int(count):,}" for count in result["peaks"])
    yield "Peak memory of a job", *(f"{peak:,.0f} MB" for peak in result["peaks"].values())


def _serve(result: Json) -> Table:
    yield "", "Measured"
    yield "From the command to ready", f"{result['ready']:.1f} s"
    served, predicted = result["served"], result["predicted"]
    yield "Photos a second, 4 clients", f"{served:.1f} ({served / predicted:.0%} of `predict`'s)"
    for count, megabytes in result["megabytes"].items():
        yield f"Memory after {int(count):,} requests", f"{megabytes:.0f} MB"
    yield "Memory after 20 enrolments besides", f"{result['after_enrolments']:.0f} MB"
    yield "Failed requests, in all of that", result["errors"]


def _jobs(result: Json) -> Table:
    alone, cluster = result["alone"], result["cluster"]
    yield "", "Time"
    yield "A photo, without a cluster", _ms(alone)
    yield "A photo, on the cluster", f"{_ms(cluster)} ({cluster / alone:.2f}×)"
    yield "Starting the cluster's job", f"{result['start']:.1f} s"


def _reaction(result: Json) -> Table:
    yield "", "Median", "Slowest"
    for name, times in result["milliseconds"].items():
        yield name, *(f"{each:.0f} ms" for each in times)


TABLES: dict[str, Maker] = {
    "gpu": _gpu,
    "overhead": _overhead,
    "long_list": _long_list,
    "serve": _serve,
    "jobs": _jobs,
    "reaction": _reaction,
    "throughput_avx2": _throughput,
    "scale": _scale,
    "throughput": _throughput,
    "fast_path": _fast_path,
    "head_speed": _head_speed,
    "attention_speed": _attention_speed,
    "latency": _latency,
    "latency:memory": _served_memory,
    "memory": _memory,
}
