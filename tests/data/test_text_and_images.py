"""Files as people save them."""

import pathlib
import re
import unicodedata
import zipfile

import numpy as np
import pytest

from chainer_lite import datasets as D
from chainer_lite.iterators import MultiprocessIterator, MultithreadIterator
from chainer_lite.links.model.vision.vgg import prepare

Image = pytest.importorskip("PIL.Image")

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]
LINE_ENDS = ["\n", "\r\n", "\r"]


@pytest.fixture(autouse=True)
def _in_a_folder_with_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my photos").mkdir()
    for value, name in enumerate(["a.png", "my photos/é 2.png", "scan 7"], 1):
        Image.new("L", (1, 1), value).save(name, "PNG")


def saved(text, encoding="utf-8", name="list.txt"):
    pathlib.Path(name).write_bytes(text.encode(encoding))
    return name


def summary(dataset):
    return [(image.item(), label.item()) for image, label in dataset]


@pytest.mark.parametrize("end", LINE_ENDS)
@pytest.mark.parametrize("encoding", [*ENCODINGS, "utf-16-be"])
def test_text_in_any_order(encoding, end):
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    dataset = D.TextDataset(pathlib.Path(saved(mark + end.join(["é", "", "日本", "z"]), encoding)))
    assert dataset[[2, 0, -1, 1, 0]] == ["日本\n", "é\n", "z", "\n", "é\n"]
    dataset.close()


def test_parallel_text_files():
    paths = [saved("a\r\n\r\nc\r\n", name="one"), saved("é\nb\nü\n\n \n", "latin-1", "two")]
    options = {"encoding": [None, "latin-1"], "newline": ["", None]}
    dataset = D.TextDataset(paths, filter_func=lambda a, b: a.strip(), **options)
    assert list(dataset) == [("a\r\n", "é\n"), ("c\r\n", "ü\n")]
    assert D.TextDataset("two", errors="replace")[0] == "\ufffd\n"
    with pytest.raises(ValueError, match=r"longer, line 5: .*one has ended"):
        D.TextDataset(["one", saved("1\n2\n3\n\n5\n", name="longer")])
    with pytest.raises(ValueError, match="2 entries for 1 files"):
        D.TextDataset("one", **options)


@pytest.mark.parametrize("kind", [D.TextDataset, D.ImageDataset, D.LabeledImageDataset])
def test_an_unknown_encoding_is_not_guessed(kind):
    with pytest.raises(UnicodeDecodeError, match=r"list\.txt, line 3001"):
        kind(saved("a.png 1\n" * 3000 + "é.png 1\n", "cp1252"))
    with pytest.raises(ValueError, match=r"line 1: .*UTF-16"):
        kind(saved("a.png 1\n", "utf-16-le"))


def test_a_text_file_that_was_truncated():
    dataset = D.TextDataset(saved("a\nb\n"))
    dataset.close()
    saved("a\n")
    with pytest.raises(OSError, match="has become shorter"):
        dataset[1]


def test_workers_share_text_and_zip_files(start_method):
    lines = [f"{i:03}" * 1000 + "\n" for i in range(200)]
    with zipfile.ZipFile("all.zip", "w") as archive:
        for i in range(200):
            with archive.open(f"{i}.bmp", "w") as file:
                Image.new("L", (64, 64), i).save(file, "BMP")
    both = D.TupleDataset(D.TextDataset(saved("".join(lines))), D.ZippedImageDataset("all.zip"))
    for it in (
        MultiprocessIterator(both, 200, n_processes=2),
        MultithreadIterator(both, 200, n_threads=3),
    ):
        with it:
            found = sorted((image.mean(), line) for line, image in next(it))
        assert found == list(enumerate(lines))


@pytest.mark.parametrize("end", LINE_ENDS)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_image_lists(encoding, end):
    lines = ["a.png", "", " my photos/é 2.png ", "\t", '"a.png"', "", ""]
    assert np.ravel(D.ImageDataset(saved(end.join(lines), encoding))[:]).tolist() == [1, 2, 1]
    lines = ["a.png 0", "", "my photos/é 2.png\t-1 ", "scan 7  4", '"my photos/é 2.png" "3.0"', ""]
    dataset = D.LabeledImageDataset(saved(end.join(lines), encoding))
    assert summary(dataset) == [(1, 0), (2, -1), (3, 4), (2, 3)]
    assert [(part.shape, part.dtype) for part in dataset[0]] == [((1, 1, 1), "f"), ((), "int32")]


def test_paths_as_other_systems_write_them(tmp_path):
    paths = ["my photos\\é 2.png", unicodedata.normalize("NFD", "my photos/é 2.png")]
    assert np.ravel(D.ImageDataset(paths, root=tmp_path)[:]).tolist() == [2, 2]


@pytest.mark.parametrize(
    "line",
    [
        "a.png",
        "a.png cat",
        "a.png,1",
        "a.png, 1",
        "a.png 1 2",
        "a.png 0.5",
        "a.png 1,000",
        "a.png 1.000",
        "a.png 1e10",
    ],
)
def test_an_unclear_line_is_named(line):
    with pytest.raises(ValueError, match=r"list\.txt, line 3: "):
        D.LabeledImageDataset(saved(f"a.png 1\n\n{line}\n"))


def test_labels_are_not_narrowed():
    assert summary(D.LabeledImageDataset(saved("a.png 0.5"), label_dtype="f")) == [(1, 0.5)]
    assert D.LabeledImageDataset([("a.png", [1, 2])])[0][1].tolist() == [1, 2]
    for label in (300, np.int64(300), 1.5):
        with pytest.raises(ValueError, match="does not fit in uint8"):
            D.LabeledImageDataset([("a.png", label)], label_dtype=np.uint8)[0]


def test_a_missing_or_truncated_image_is_named():
    Image.fromarray(np.random.randint(256, size=(32, 32), dtype="B")).save("cut.png")
    pathlib.Path("cut.png").write_bytes(pathlib.Path("cut.png").read_bytes()[:500])
    dataset = D.ImageDataset(saved("\ngone.png\ncut.png"))
    with pytest.raises(FileNotFoundError, match=r"line 2: .*gone\.png"):
        dataset[0]
    with pytest.raises(OSError, match=r"(?s)cut\.png.*line 3"):
        dataset[1]


@pytest.mark.parametrize(
    ("mode", "colour", "options", "channels"),
    [
        ("L", 7, {}, [7]),
        ("LA", (7, 8), {}, [7, 8]),
        ("1", 1, {}, [255]),
        ("I;16", 1000, {}, [1000]),
        ("RGB", (1, 2, 3), {}, [1, 2, 3]),
        ("RGBA", (1, 2, 3, 4), {}, [1, 2, 3, 4]),
        ("P", (10, 20, 30), {}, [10, 20, 30]),
        ("P", (10, 20, 30), {"transparency": 0}, [10, 20, 30, 0]),
        ("CMYK", (255, 0, 0, 0), {"format": "TIFF"}, [0, 255, 255]),
    ],
)
def test_image_modes(mode, colour, options, channels):
    Image.new(mode, (3, 2), colour).save("image.png", **options)
    image = D.ImageDataset(["image.png"], dtype=np.float64)[0]
    assert (image.shape, image.dtype) == ((len(channels), 2, 3), np.float64)
    assert image[:, 1, 2].tolist() == channels


def test_pixels_are_not_narrowed():
    Image.new("I;16", (1, 1), 1000).save("deep.png")
    with pytest.raises(ValueError, match="do not fit in uint8"):
        D.ImageDataset(["deep.png"], dtype=np.uint8)[0]


def test_zip_files():
    with zipfile.ZipFile("images.zip", "w") as archive:
        for clutter in ("my photos/", "__MACOSX/._a.png", "my photos/.DS_Store", "Thumbs.db"):
            archive.writestr(clutter, "")
        archive.write("a.png")
        archive.write("my photos/é 2.png")
    dataset = D.ZippedImageDataset("images.zip")
    assert (len(dataset), dataset[1].item(), dataset["a.png"].item()) == (2, 2, 1)
    assert np.ravel(D.MultiZippedImageDataset(["images.zip"] * 2)[:]).tolist() == [1, 2, 1, 2]
    labeled = D.LabeledZippedImageDataset("images.zip", saved("my photos\\é 2.png 5\r\nb.png 1"))
    assert summary(labeled[:1]) == [(2, 5)]
    with pytest.raises(KeyError, match=r"(?s)no image 'b\.png'.*line 2"):
        labeled[1]
    pathlib.Path("cut.zip").write_bytes(pathlib.Path("images.zip").read_bytes()[:-30])
    with pytest.raises(zipfile.BadZipFile, match=re.escape("cut.zip is damaged")):
        D.ZippedImageDataset("cut.zip")


# How each EXIF orientation turns the stored rows and columns upright.
UPRIGHT = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x, -1),
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: np.rot90,
}


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("suffix", ["tif", "png", "webp", "jpg"])
def test_images_are_upright_in_every_format(suffix, mode):
    grey = np.kron(np.uint8([[0, 50, 100], [150, 200, 250]]), np.ones((8, 8), np.uint8))
    image, name = Image.fromarray(grey).convert(mode), f"photo.{suffix}"
    for orientation, turn in UPRIGHT.items():
        (tags := Image.Exif())[0x0112] = orientation
        image.save(name, exif=tags, lossless=True, **{"quality": 100} if suffix == "jpg" else {})
        with zipfile.ZipFile("photo.zip", "w") as archive:
            archive.write(name)
        for dataset in (D.ImageDataset([name]), D.ZippedImageDataset("photo.zip")):
            np.testing.assert_array_equal(dataset[0][0], turn(grey))
        with open(name, "rb") as file, Image.open(file) as photo:
            np.testing.assert_array_equal(prepare(photo, None), prepare(turn(grey), None))


@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_prepare_keeps_the_brightness_of_16_bits(dtype):
    grey = np.uint8([[0, 1, 128, 255]])
    Image.fromarray((grey * np.uint16(257)).astype(dtype)).save("deep.tif")
    with Image.open("deep.tif") as image:
        np.testing.assert_array_equal(prepare(image, None), prepare(grey, None))


@pytest.mark.parametrize("mode", ["I", "F"])
def test_prepare_does_not_clip_an_image_of_unknown_range(mode):
    assert np.array_equal(prepare(Image.new(mode, (1, 1), 7)), prepare(np.uint8([[7]])))
    with pytest.raises(ValueError, match="must be from 0 to 255"):
        prepare(Image.new(mode, (1, 1), 1000))


def test_prepare_refuses_an_image_of_fractions():
    for image in (
        np.float32([[0, 0.5, 1]]),
        np.float64([[-0.02, 1.03]]),
        Image.new("F", (1, 1), 0.5),
    ):
        with pytest.raises(ValueError, match="Multiply them by 255"):
            prepare(image)
    for dark in ([[0, 0]], [[0, 1]], [[0.5, 2.5]]):
        assert np.array_equal(prepare(np.float32(dark)), prepare(np.float32(dark).astype(np.uint8)))


def test_a_masks_classes_are_not_replaced_by_colours():
    Image.new("P", (1, 1), (10, 20, 30)).save("mask.png")
    with pytest.raises(ValueError, match="has a palette"):
        D.ImageDataset(["mask.png"], dtype=np.int32)[0]
    assert D.ImageDataset(["mask.png"], dtype=np.uint8)[0].ravel().tolist() == [10, 20, 30]
