import numpy as np
import pytest
from PIL import Image

from dynfew.data import images
from tests import image_forms
from tests.helpers import encode
from tests.image_forms import CLEAN

FORMS = image_forms.servable_forms() | image_forms.other_forms()
UNUSABLE = image_forms.unusable_files()


def difference(image, twin):
    return np.abs(np.asarray(image, float) - np.asarray(twin.convert("RGB"))).mean()


@pytest.mark.parametrize("name", FORMS)
def test_each_form_matches_its_clean_twin(name):
    data, twin = FORMS[name]
    lossy = name.startswith(("jpeg", "webp", "heic", "avif"))
    assert difference(images.decode(data), twin) < (3 if lossy else 0.1)


@pytest.mark.parametrize("name", UNUSABLE)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_unusable_files_are_refused(name):
    # The large ones hold no pixels, so only a refusal before decoding can name the limit.
    with pytest.raises(images.UnreadableImageError, match="limit" if "large" in name else "."):
        images.decode(UNUSABLE[name])


def test_a_50_megapixel_photo_is_fine_at_full_and_reduced_size():
    data = encode(CLEAN.resize((8660, 5774), Image.Resampling.NEAREST), "JPEG")
    full, reduced = images.decode(data), images.decode(data, at_least=448)
    assert full.size == (8660, 5774)
    assert 448 <= reduced.height < 2 * 448
    assert difference(images.pixels(reduced, 224), Image.fromarray(images.pixels(full, 224))) < 1


@pytest.mark.parametrize(
    "image",
    [
        CLEAN,
        np.asarray(CLEAN),
        np.asarray(CLEAN) / 255,
        np.asarray(CLEAN.convert("RGBA")),
        np.asarray(CLEAN).astype(np.uint16) * 257,
    ],
    ids=["pil", "uint8", "float", "rgba", "uint16"],
)
def test_images_in_memory_lose_nothing(image):
    assert difference(images.decode(images.encoded(image)), CLEAN) == 0


@pytest.mark.parametrize(
    "array",
    [
        np.full((8, 8, 3), 200.0),
        np.zeros((3, 8, 8), np.uint8),
        np.zeros(5),
        np.full((8, 8), np.nan),
    ],
)
def test_ambiguous_arrays_are_refused(array):
    with pytest.raises(images.UnreadableImageError):
        images.encoded(array)


def test_32_bit_integers_are_refused_and_not_read_as_black():
    with pytest.raises(images.UnreadableImageError, match="range of these int32 pixels"):
        images.decode(encode(Image.new("I", (8, 8), 200), "TIFF"))
