"""Jobs that write a file: formats, resuming, lists, buckets and a cluster."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import threading
import time
import types

import pandas
import pytest

import dynfew
from dynfew import DynfewError
from dynfew.base import disk
from dynfew.serving.jobs import job
from dynfew.serving.jobs.output import Output
from dynfew.serving.jobs.scoring import Portable
from tests.helpers import command_line, picture, write_classes

READERS = {
    "csv": pandas.read_csv,
    "jsonl": lambda path: pandas.read_json(path, lines=True),
    "parquet": pandas.read_parquet,
}


@pytest.fixture(scope="module")
def pile(tmp_path_factory):
    root = write_classes(tmp_path_factory.mktemp("pile"), dict.fromkeys("abc", 50), 2, 100)
    (root / "a/=broken\n.png").write_text("no image")
    return root


@contextlib.contextmanager
def cut_short(monkeypatch):
    """After the first rows, and in the middle of a line."""
    original = Output.append

    def append(self, rows):
        original(self, rows)
        self._file.write(b'{"path": "ha')
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Output, "append", append)
        yield


@pytest.mark.parametrize("kind", READERS)
def test_a_job_resumes_to_one_typed_row_for_each_photo(enrolled, pile, tmp_path, monkeypatch, kind):
    output = tmp_path / f"out.{kind}"
    with cut_short(monkeypatch):
        enrolled.predict(pile, output=output)
    rows, resumed, errors = enrolled.predict(pile, output=output)
    assert (
        (rows, errors) == (151, 1) and 0 < resumed < 151 and os.listdir(tmp_path) == [output.name]
    )
    table = READERS[kind](output)
    assert (table["known"].dtype, table["confidence"].dtype, table["path"].nunique()) == (
        bool,
        float,
        151,
    )
    found = table.set_index("path")
    for answer in enrolled.predict(pile / "b"):
        row = found.loc[answer.path]
        assert (row["verdict"], row["label"]) == (answer.verdict, answer.label)
        assert row["confidence"] == pytest.approx(answer.confidence, abs=1e-3)
    assert enrolled.predict(pile / "b", output=output) == (50, 0, 0)


def test_two_gallery_states_are_never_mixed(gallery, pile, tmp_path, monkeypatch):
    with cut_short(monkeypatch):
        gallery.predict(pile, output=tmp_path / "out.csv")
    gallery.relabel("d", "renamed")
    assert gallery.predict(pile, output=tmp_path / "out.csv").resumed == 0
    table = pandas.read_csv(tmp_path / "out.csv")
    assert table["state"].nunique() == 1 and "d" not in {*table["label"]}


def test_two_labels_that_change_places_are_another_state(gallery, pile, tmp_path, monkeypatch):
    with cut_short(monkeypatch):
        gallery.predict(pile, output=tmp_path / "out.csv")
    for old, new in (("d", "x"), ("e", "d"), ("x", "e")):
        gallery.relabel(old, new)
    assert gallery.predict(pile, output=tmp_path / "out.csv").resumed == 0


def test_another_file_is_never_overwritten(enrolled, pile, tmp_path):
    (tmp_path / "labels.csv").write_text("path,label,state")
    with pytest.raises(DynfewError, match="not written by"):
        enrolled.predict(pile, output=tmp_path / "labels.csv")
    with pytest.raises(DynfewError, match="must end in"):
        enrolled.predict(pile, output=tmp_path / "out.xlsx")
    assert os.listdir(tmp_path) == ["labels.csv"]


@pytest.mark.parametrize("kind", READERS)
def test_a_slip_loses_no_finished_rows(enrolled, pile, tmp_path, kind):
    enrolled.predict(pile / "b/100.png", output=(output := tmp_path / f"out.{kind}"))
    before = output.read_bytes()
    (tmp_path / "empty").mkdir()
    for source, message in (("typo", "does not exist"), ("empty", "no images")):
        with pytest.raises(DynfewError, match=message):
            enrolled.predict(tmp_path / source, output=output)
    with pytest.raises(DynfewError, match="typo does not exist"):
        enrolled.predict([pile / "b", tmp_path / "typo"], output=output)
    (tmp_path / "list.txt").write_text("no header")
    for source, message in (("empty", "no images"), ("list.txt", "no header row")):
        with pytest.raises(DynfewError, match=message):
            enrolled.predict([pile / "b", tmp_path / source], output=output)
    assert output.read_bytes() == before
    table = READERS[kind](output).assign(checked="yes")
    if kind == "jsonl":
        table.to_json(output, orient="records", lines=True)
    else:
        getattr(table, f"to_{kind}")(output, index=False)
    with pytest.raises(DynfewError, match="not written by"):
        enrolled.predict(pile / "b", output=output)


@pytest.mark.parametrize("kind", READERS)
def test_a_resumed_job_keeps_only_the_rows_of_its_list(enrolled, pile, tmp_path, monkeypatch, kind):
    output, paths = tmp_path / f"out.{kind}", [*map(str, sorted(pile.glob("b/*")))]
    with cut_short(monkeypatch):
        enrolled.predict(iter(paths[:1]), output=output)
    assert enrolled.predict(iter(paths[1:3]), output=output) == (2, 0, 0)
    assert [*READERS[kind](output)["path"]] == paths[1:3]


def test_a_resumed_job_tries_errors_again_and_spares_added_columns(enrolled, tmp_path, monkeypatch):
    output, paths = tmp_path / "out.csv", [tmp_path / "late.png"]
    paths[0].touch()
    with cut_short(monkeypatch):
        enrolled.predict(paths, output=output)
    text = output.read_text()
    output.write_text(edited := text.replace("\n", ",note\n"))
    with pytest.raises(DynfewError, match="columns were changed"):
        enrolled.predict(paths, output=output)
    assert output.read_text() == edited
    output.write_text(text)
    picture(3, 90).save(paths[0])
    assert enrolled.predict(paths, output=output) == (1, 0, 0)
    assert [*pandas.read_csv(output)["label"]] == ["d"]


@pytest.mark.parametrize("kind", READERS)
def test_a_corrected_label_is_not_written_over(enrolled, pile, tmp_path, kind):
    def save(table):
        how = {"orient": "records", "lines": True} if kind == "jsonl" else {"index": False}
        getattr(table, f"to_{kind.rstrip('l')}")(output, **how)

    photos = sorted(pile.glob("a/*"))[-3:]
    enrolled.predict(photos, output=(output := tmp_path / f"out.{kind}"))
    assert enrolled.predict(photos, "d", output=output) == (3, 0, 1)
    (table := READERS[kind](output)).loc[1, "label"] = "mine"
    save(table)
    with pytest.raises(DynfewError, match=r"row 2 of .* was edited"):
        enrolled.predict(photos, output=output)
    assert READERS[kind](output)["label"][1] == "mine" and os.listdir(tmp_path) == [output.name]
    save(table.drop(columns="check"))  # As release 0.3 wrote it.
    assert enrolled.predict(photos[:1], output=output) == (1, 0, 0)


@pytest.mark.parametrize("writes", range(3))
def test_a_full_disk_leaves_the_old_rows_or_the_marker(
    enrolled, pile, tmp_path, monkeypatch, writes
):
    enrolled.predict(pile / "b/100.png", output=(output := tmp_path / "out.csv"))
    before, original, left = output.read_bytes(), disk.replacing, iter(range(writes, -1, -1))

    def replacing(*path, **options):
        if not next(left):
            raise OSError(28, "No space left on device")
        return original(*path, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(disk, "replacing", replacing)
        enrolled.predict(pile / "b/101.png", output=output)
    assert output.read_bytes() == before or (tmp_path / "out.csv.unfinished").exists()
    assert enrolled.predict(pile / "b/101.png", output=output) == (1, 0, 0)


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_names_that_escape_alike_get_a_row_each_and_a_replaced_photo_a_new_one(
    enrolled, tmp_path, monkeypatch, kind
):
    paths = [tmp_path / f"{name}.png" for name in ("a\n", "a\\n", "b\udcff", "b\\xff")]
    for path in paths:
        picture(3, 90).save(path)
    with cut_short(monkeypatch):
        enrolled.predict(iter(paths[:1]), output=(output := tmp_path / f"out.{kind}"))
    picture(4, 90).save(paths[0])
    assert enrolled.predict(iter(paths), output=output) == (4, 0, 0)
    assert [*READERS[kind](output)["label"]] == ["e", "d", "d", "d"]


def test_an_address_is_no_place_to_write(enrolled, pile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for write in (
        lambda: enrolled.predict(pile, output="s3://bucket/out.csv"),
        lambda: enrolled.predict(pile, report="gs://bucket/out.html"),
        lambda: enrolled.export("gs://bucket/model"),
        lambda: enrolled.sort(pile, "s3://bucket/sorted"),
        lambda: dynfew.Gallery("s3://bucket/g"),
        lambda: dynfew.train(pile, "gs://bucket/run"),
    ):
        with pytest.raises(DynfewError, match="is an address"):
            write()
    assert not os.listdir()


def test_a_closed_pipe_ends_it_quietly_while_the_list_is_still_open(enrolled, pile):
    command = command_line("predict", f"--gallery={enrolled.path}", "--format=jsonl", "-")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, text=True) as job:
        job.stdout.close()
        job.stdin.write(f"{pile}/b/100.png\n")
        job.stdin.flush()
        assert (job.stderr.read(), job.wait()) == ("", 141)


def test_a_list_is_answered_before_it_ends_and_a_kill_loses_no_row(enrolled, pile, tmp_path):
    paths = [f"{path}\r\n" for path in sorted(pile.glob("b/*"))]
    command = command_line(
        "predict", f"--gallery={enrolled.path}", f"--output={tmp_path}/o.jsonl", "-"
    )
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as job:
        job.stdin.write(paths[0])
        job.stdin.flush()
        deadline = time.monotonic() + 120
        while not ((tmp_path / "o.jsonl").exists() and (tmp_path / "o.jsonl").stat().st_size):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        job.kill()
    done = subprocess.run(command, input="".join(paths * 2), capture_output=True, text=True)
    assert done.stdout.startswith("50 rows") and ", 1 of them" in done.stdout


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """A real S3 server on loopback, with 400 photos under s3://photos/pile."""
    if not shutil.which("rclone"):
        pytest.skip("rclone is not on PATH")
    root = tmp_path_factory.mktemp("s3")
    write_classes(root / "photos/pile", dict.fromkeys("abcd", 100), 1, 100)
    [port] = free_ports(1)
    settings = {"ENDPOINT_URL_S3": f"http://127.0.0.1:{port}", "REGION": "us-east-1"}
    settings |= {"ACCESS_KEY_ID": "tester", "SECRET_ACCESS_KEY": "test-secret"}
    command = [
        "rclone",
        "serve",
        "s3",
        root,
        "--dir-cache-time=0",
        f"--addr=127.0.0.1:{port}",
        "--auth-key=tester,test-secret",
        "-q",
    ]
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        server = stack.enter_context(subprocess.Popen(command))
        stack.callback(server.kill)
        deadline = time.monotonic() + 60
        while socket.socket().connect_ex(("127.0.0.1", port)):
            assert time.monotonic() < deadline and server.poll() is None
            time.sleep(0.1)
        yield types.SimpleNamespace(address="s3://photos/pile", folder=root / "photos")


def test_a_slip_in_a_key_costs_one_row_and_in_a_prefix_none(enrolled, bucket, tmp_path):
    bucket = bucket.address
    keys = [f"{bucket}/{name}" for name in ("a/100.png", "a//100.png", "../a.png", "\t.png")]
    output = tmp_path / "o.csv"
    assert enrolled.predict(keys, output=output) == (4, 0, 3)
    before = output.read_bytes()
    for slip, message in ((f"{bucket}/typo/", "no images"), ("s3://", "cannot open")):
        with pytest.raises(DynfewError, match=message):
            enrolled.predict([keys[0], slip], output=output)
    assert output.read_bytes() == before


@pytest.mark.parametrize("given", ["odd/", "odd/Möwe #1.png"])
def test_a_replaced_object_is_scored_again(enrolled, bucket, tmp_path, monkeypatch, given):
    (file := bucket.folder / "odd/Möwe #1.png").parent.mkdir(exist_ok=True)
    for kind, expected in ((3, (1, 1, 0)), (4, (1, 0, 0))):
        picture(3, 90).save(file)
        with cut_short(monkeypatch):
            enrolled.predict(f"s3://photos/{given}", output=tmp_path / "o.csv")
        picture(kind, 90).save(file)
        assert enrolled.predict(f"s3://photos/{given}", output=tmp_path / "o.csv") == expected
    assert [*pandas.read_csv(tmp_path / "o.csv")["label"]] == ["e"]


def test_a_cluster_that_loses_a_node_writes_one_machines_rows(
    enrolled, bucket, tmp_path, monkeypatch
):
    class Deadly(Portable):
        def __call__(self, photos):
            if any(photo.path.endswith("deadly.png") for photo in photos):
                os._exit(1)
            return super().__call__(photos)

    bucket = bucket.address
    monkeypatch.setattr(job, "Portable", Deadly)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Ray then keeps to loopback.
    monkeypatch.setenv("RAY_worker_niceness", "0")  # Or other tests would starve the workers.
    from ray.cluster_utils import Cluster

    [first, missing] = enrolled.predict([f"{bucket}/c/100.png", f"{bucket}/none.png"])
    assert first.label == enrolled.predict(picture(3, 100))[0].label and missing.error
    enrolled.predict(bucket, output=tmp_path / "alone.jsonl")
    node = {"num_cpus": 1, "object_store_memory": 100_000_000, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
    output = tmp_path / "cluster.jsonl"
    try:
        second, rows_at_the_kill = cluster.add_node(**node), []

        def kill():
            while not (output.exists() and output.stat().st_size):
                time.sleep(0.01)
            rows_at_the_kill.append(output.read_text().count("\n"))
            cluster.remove_node(second, allow_graceful=False)

        threading.Thread(target=kill, daemon=True).start()
        dynfew.Gallery(enrolled.path).predict(
            [f"{bucket}/deadly.png", bucket], output=output, cluster=cluster.address
        )
    finally:
        cluster.shutdown()
    alone, together = (
        sorted(map(json.loads, path.read_text().splitlines()), key=lambda row: row["path"])
        for path in (tmp_path / "alone.jsonl", output)
    )
    assert together.pop()["error"] == "its worker died 3 times"
    assert len(alone) == 400 > rows_at_the_kill[0]
    assert together == [pytest.approx(row, abs=1e-3) for row in alone]
