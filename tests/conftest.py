import importlib
import os
import shutil
import sys
import types
from pathlib import Path

import hypothesis
import pytest
import wrapt

import dynfew
from tests.helpers import TINY, write_classes


@wrapt.when_imported("tensorflow")
def _two_devices(tf):
    """For the distribution tests. Once anything has run, it is too late."""
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


# A GPU rounds otherwise, and not alike twice. test_gpu.py shows it to processes of its own.
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("quick")

CLASSES = {"2": 1, "10": 3, "café x": 20, "d": 6, "e": 5}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Skip what needs TensorFlow.")


def pytest_configure(config):
    """A quick run skips a test as soon as it imports TensorFlow, or starts a program that may."""

    def skip_the_slow(event, arguments):
        is_import = event == "import" and arguments[0].partition(".")[0] in ("tensorflow", "keras")
        if is_import or (event == "subprocess.Popen" and arguments[0] == sys.executable):
            pytest.skip("needs TensorFlow", allow_module_level=True)

    if config.getoption("quick"):
        sys.addaudithook(skip_the_slow)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DYNFEW_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("DYNFEW_DATA"):
        pytest.skip("DYNFEW_DATA is not set")
    return Path(os.environ["DYNFEW_DATA"])


@pytest.fixture(scope="session")
def training_data(tmp_path_factory):
    sizes = {f"kind {index}": 4 + index % 5 for index in range(24)}
    return write_classes(tmp_path_factory.mktemp("training"), sizes, first_kind=100)


@pytest.fixture(scope="session")
def model(tmp_path_factory, training_data):
    """The work directory of a small default network, trained end to end."""
    workdir = tmp_path_factory.mktemp("model")
    dynfew.train(training_data, workdir, **TINY, steps=100, learning_rate=3e-3, augment="none")
    return workdir


@pytest.fixture(scope="session")
def backbone(tmp_path_factory, training_data):
    """A `pretrain` directory."""
    workdir = tmp_path_factory.mktemp("backbone")
    dynfew.pretrain(
        training_data,
        workdir,
        backbone="conv4",
        width=0.25,
        image_size=20,
        steps=60,
        augment="none",
    )
    return str(workdir)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("photos"), CLASSES)


@pytest.fixture(scope="session")
def enrolled(tmp_path_factory, photos, model):
    """Shared, so not to be changed: `gallery` is a copy."""
    gallery = dynfew.Gallery(tmp_path_factory.mktemp("gallery") / "shared.gallery")
    gallery.enroll(photos, model=model)
    return gallery


@pytest.fixture
def gallery(tmp_path, enrolled):
    return dynfew.Gallery(shutil.copy(enrolled.path, tmp_path / "my.gallery"))


@pytest.fixture
def cli(capsys):
    """Runs a command in this process."""

    def run(name, *words):
        capsys.readouterr()
        status = importlib.import_module(f"dynfew.cli.{name}").COMMAND.status([*map(str, words)])
        out, err = capsys.readouterr()
        return types.SimpleNamespace(status=status, out=out, err=err)

    return run
