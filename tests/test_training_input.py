import os

import numpy as np
import pytest
from PIL import Image, ImageDraw

import dynfew
from dynfew.backbones import loading
from dynfew.backbones.weights.registry import load_backbone
from dynfew.base import machine, storage
from dynfew.base.runtime import tf
from dynfew.settings import TrainSettings
from dynfew.sources.folders import read_classes
from dynfew.training.augment import augment, noise_for
from dynfew.training.episodic import EpisodicJob
from dynfew.training.examples import Examples
from dynfew.training.network import Network
from dynfew.training.pixels import load_pixels
from tests.helpers import TINY, encode, picture, same_weights, write_classes

PHOTO = np.asarray(picture(0, 0, (32, 32)))


@pytest.mark.parametrize("size", [32, 20])
def test_a_photos_crop_is_pillows(size):
    noise = np.array([[-1, 0, 1, -1, 0, 0, 0, mirror] for mirror in (1, -1)], np.float32)
    plain, mirrored = augment("photos", tf.constant([PHOTO] * 2), tf.constant(noise), size).numpy()
    box = 0, 0.35 * 32, 0.825 * 32, 32
    expected = Image.fromarray(PHOTO).resize((size, size), Image.Resampling.BICUBIC, box)
    np.testing.assert_allclose(plain, np.asarray(expected), atol=1.5)
    np.testing.assert_allclose(mirrored, plain[:, ::-1], atol=0.1)


def test_a_drawing_without_noise_stays_as_it_is():
    np.testing.assert_allclose(
        augment("drawings", tf.constant([PHOTO]), tf.zeros([1, 8]))[0], PHOTO, atol=0.01
    )


@pytest.mark.parametrize("kind", ["photos", "drawings"])
@pytest.mark.parametrize("mirror", [False, True])
def test_images_are_mirrored_only_on_request(kind, mirror):
    ramp = np.broadcast_to(np.linspace(60, 200, 16).astype(np.uint8)[:, None], (200, 16, 16, 3))
    noise = noise_for((200,), mirror, np.random.default_rng(0))
    images = augment(kind, tf.constant(ramp), tf.constant(noise)).numpy()
    backwards = np.mean(images[:, 8, 5, 0] > images[:, 8, 10, 0])
    assert backwards == (pytest.approx(0.5, abs=0.1) if mirror else 0)


def test_a_network_learns_left_from_right_by_default(tmp_path):
    rng = np.random.default_rng(0)
    for label, way in (("left", -1), ("right", 1)):
        (tmp_path / "data" / label).mkdir(parents=True)
        for number in range(200):
            image, (x, y) = Image.new("L", (16, 16)), rng.integers(7, 10, 2).tolist()
            ImageDraw.Draw(image).polygon(
                [(x + 4 * way, y), (x - 3 * way, y - 4), (x - 3 * way, y + 4)], 255
            )
            image.save(tmp_path / "data" / label / f"{number}.png")
    settings = {"backbone": "conv4", "width": 0.25, "image_size": 16, "augment": "photos"}
    history = dynfew.pretrain(tmp_path / "data", tmp_path / "run", **settings, steps=60)
    assert history.validation[-1][1] == 1


@pytest.mark.parametrize(("mirror", "symmetries"), [(False, 4), (True, 8)])
def test_a_turned_class_is_turned_alike_in_support_and_query(mirror, symmetries):
    spot = np.zeros((32, 32, 3), np.uint8)
    spot[4:7, 9:12] = 255
    table = Examples.stacked(["a", "b"], [4, 4], np.array([spot] * 8))
    settings = TrainSettings(backbone="conv4", shots=[2], queries=2, mirror=mirror)
    network = Network(load_backbone("conv4", width=0.05, image_size=32), settings)
    job, seen = EpisodicJob(network, table, table, settings, tf.distribute.get_strategy()), set()
    for step in range(24):
        _, rows, (*_, noise) = job.draw(step)
        noise[..., :6] = 0
        images = augment("drawings", tf.constant(table.rows[rows.ravel()]), noise.reshape(8, -1))
        places = images.numpy().round().reshape(2, 4, -1).argmax(2)
        assert (places == places[:, :1]).all()
        seen |= set(places.flat)
    assert len(seen) == symmetries


@pytest.mark.parametrize("command", ["pretrain", "train", "train on features"])
def test_a_streamed_set_trains_as_a_resident_one(tmp_path, training_data, backbone, command):
    train, settings = dynfew.train, TINY | {"shots": 1}
    if command == "pretrain":
        train, settings = dynfew.pretrain, {"backbone": "conv4", "width": 0.1}
    elif command == "train on features":
        settings["backbone"] = backbone
    for name, gigabytes in (("resident", 1), ("streamed", 0)):
        train(training_data, tmp_path / name, **settings, steps=3, resident_gigabytes=gigabytes)
    same_weights(*(storage.unpack(x / "checkpoint.npz")[1] for x in tmp_path.iterdir()))


def test_in_a_stream_a_classmate_stands_in_for_an_unreadable_image(tmp_path, caplog):
    write_classes(tmp_path, {"a": 3, "b": 1})
    for name in ("a/2.png", "b/0.png"):
        (tmp_path / name).write_bytes(b"broken")
    rows = load_pixels(read_classes(tmp_path), 16, gigabytes=0).rows
    np.testing.assert_array_equal(rows[[2, 1, 2]], rows[[0, 1, 0]])
    assert caplog.text.count("cannot read") == 1
    with pytest.raises(dynfew.DynfewError, match="nor any other image of its class"):
        rows[[3]]


def test_processes_load_what_threads_do(tmp_path, photos, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 4)
    monkeypatch.chdir(photos)
    sources = ["d/0.png", photos / "e/1.png", encode(picture(1, 1)), tmp_path / "lost.png", PHOTO]
    recipe = loading.Recipe(16, picture=True)
    [in_threads], [in_processes] = (
        loading.batches(sources, recipe, 6, count) for count in (5, 10_000)
    )
    assert loading._idle_processes(os.getpid()).qsize()
    assert in_processes.items == in_threads.items and len(in_threads.new()) == 4
    np.testing.assert_array_equal(in_processes.pixels(), in_threads.pixels())
