"""A TensorFlow user's data gives what the same photos give from folders."""

import keras
import numpy as np
import pytest
import tensorflow_datasets as tfds

import dynfew
from dynfew import DynfewError, Gallery
from dynfew.base.runtime import tf
from dynfew.images import reading
from dynfew.sources import tensors
from dynfew.sources.folders import read_classes
from tests.helpers import TINY, encode, picture, same_weights, write_classes

PIXELS = np.array([picture(kind, variant) for kind in range(4) for variant in range(5)])
NUMBERS = np.repeat(range(4), 5)
Dataset = tf.data.Dataset


def contents(classes):
    return {
        label: sorted(reading.decode(reading.encoded(x)).tobytes() for x in images)
        for label, images in classes.items()
    }


def expected(names="0123"):
    return contents({name: PIXELS[number == NUMBERS] for number, name in enumerate(names)})


@pytest.mark.parametrize(
    "make",
    [
        lambda: (PIXELS, NUMBERS),
        lambda: (tf.constant(PIXELS / 255), tf.one_hot(NUMBERS, 4)),
        lambda: ([*map(encode, (picture(k, v) for k in range(4) for v in range(5)))], NUMBERS),
        lambda: Dataset.from_tensor_slices((PIXELS, NUMBERS)).shuffle(20),
        lambda: Dataset.from_tensor_slices((np.float32(PIXELS), NUMBERS.astype(str))).batch(3),
        lambda: Dataset.from_tensor_slices({"image": PIXELS, "label": NUMBERS[:, None]}).batch(7),
    ],
)
def test_every_form_gives_the_same_classes(make):
    assert contents(tensors.classes(make())) == expected()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: (PIXELS, NUMBERS[1:]), "20 images, and 19 labels"),
        (lambda: (PIXELS / 127.5 - 1, NUMBERS), "range"),
        (lambda: (PIXELS, np.ones((20, 4))), "one-hot"),
        (lambda: Dataset.from_tensor_slices((PIXELS, NUMBERS)).repeat(), "never ends"),
        (lambda: Dataset.from_tensor_slices(PIXELS), "image, label"),
    ],
)
def test_data_that_cannot_be_meant_names_the_cause(make, message):
    with pytest.raises(DynfewError, match=message):
        tensors.classes(make())


def test_a_gallery_takes_datasets_arrays_and_tensors(tmp_path, model):
    folders = write_classes(tmp_path / "photos", dict.fromkeys("abcd", 5))
    dataset = keras.utils.image_dataset_from_directory(folders, image_size=(32, 40), batch_size=8)
    (gallery := Gallery(tmp_path / "g")).enroll(dataset, model=model)
    assert gallery.classes() == dict.fromkeys("abcd", 5)
    assert gallery.enroll(PIXELS, np.repeat([*"abcd"], 5)).unchanged == 20
    fresh = np.array([picture(kind, 90) for kind in range(4)])
    for queries in (tf.constant(fresh), Dataset.from_tensor_slices(np.float32(fresh)).batch(3)):
        assert [answer.label for answer in gallery.predict(queries)] == [*"abcd"]
    assert gallery.predict(tf.io.encode_png(fresh[1]))[0].label == "b"
    figures = gallery.evaluate((fresh, [*"abcx"]))
    assert (figures["members"], figures["strangers"], figures["accuracy"]) == (3, 1, 1)


def test_training_does_not_depend_on_a_datasets_order(tmp_path):
    shuffled = Dataset.from_tensor_slices((PIXELS, NUMBERS)).shuffle(20)
    for name, data in (("arrays", (PIXELS, NUMBERS)), ("dataset", shuffled)):
        dynfew.pretrain(data, tmp_path / name, backbone="conv4", width=0.25, image_size=20, steps=2)
    same_weights(*(dict(np.load(tmp_path / x / "backbone.npz")) for x in ("arrays", "dataset")))
    options = TINY | {"ways": 2, "shots": (1,), "backbone": str(tmp_path / "arrays")}
    del options["width"], options["image_size"]
    assert dynfew.train(shuffled, tmp_path / "run", **options, steps=2).step == 2
    [result] = dynfew.evaluate(
        shuffled, tmp_path / "run", ways=2, shots=[1], queries=2, episodes=20
    )
    assert result.accuracy > 0.6


def test_records_that_tfds_wrote_have_their_names_and_splits(tmp_path):
    features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=[*"abcd"])}
    rows = [(n, {"image": PIXELS[n], "label": NUMBERS[n]}) for n in range(20)]
    tfds.dataset_builders.store_as_tfds_dataset(
        "things",
        "1.0.0",
        tfds.features.FeaturesDict(features),
        {"train": rows, "test": rows[:2]},
        data_dir=tmp_path,
        disable_shuffling=True,
    )
    for source in (tmp_path / "things", *tmp_path.glob("things/*/*train.tfrecord*")):
        assert contents(read_classes(source)) == expected("abcd")
    assert [*read_classes(tmp_path / "things", {}, "test")] == ["a"]


def test_records_in_the_usual_layout_give_photos_or_boxes(tmp_path):
    def write(name, features):
        with tf.io.TFRecordWriter(str(tmp_path / name), "GZIP" * name.endswith("gz")) as writer:
            for pixels, number in zip(PIXELS, NUMBERS, strict=True):
                own = (example := tf.train.Example()).features.feature
                own["image/encoded"].bytes_list.value.append(tf.io.encode_png(pixels).numpy())
                for key, (kind, value) in features(number).items():
                    getattr(own[f"image/{key}"], f"{kind}_list").value.append(value)
                writer.write(example.SerializeToString())
        return tmp_path / name

    file = write("train-00000-of-00001", lambda n: {"class/label": ("int64", n)})
    assert contents(read_classes(file)) == expected()
    box = {"xmin": 0.25, "ymin": 0, "xmax": 1, "ymax": 0.5}
    objects = {f"object/bbox/{key}": ("float", value) for key, value in box.items()}
    boxed = write("a.record.gz", lambda _: objects | {"object/class/text": ("bytes", b"wren")})
    assert {region.box for region in read_classes(boxed)["wren"]} == {(*box.values(),)}
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(DynfewError, match="damaged"):
        read_classes(file)
