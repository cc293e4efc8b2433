"""Downloads and the built-in data sets, against a server on localhost."""

import gzip
import hashlib
import http.server
import io
import os
import pathlib
import pickle
import shutil
import socket
import struct
import subprocess
import sys
import tarfile
import threading
import urllib.error

import numpy as np
import pytest
import scipy.io

from chainer_lite import datasets as D
from chainer_lite.dataset import cache_or_load_file, cached_download, download
from chainer_lite.datasets import cifar, mnist, ptb, svhn

DEBIAN = pathlib.Path("/usr/share/datasets/fashion-mnist")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests += 1
        body = site.files.get(self.path[1:])
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if site.fault else body)
        if site.fault == "stall":
            site.is_stalled.set()
            site.is_over.wait()

    def log_message(self, *arguments):
        pass


class Site(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.files, self.requests, self.fault = {}, 0, None
        self.is_stalled, self.is_over = threading.Event(), threading.Event()

    def offer(self, name, contents):
        self.files[name] = contents
        return hashlib.md5(contents).hexdigest()


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """The only site that any data set knows of."""
    monkeypatch.setattr(download, "_dataset_root", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    with Site() as site:
        for module in (cifar, ptb, svhn):
            monkeypatch.setattr(module, "_SITES", (site.url,))
        for name in ("_MNIST", "_FASHION", "_KUZUSHIJI"):
            monkeypatch.setattr(mnist, name, getattr(mnist, name)._replace(sites=(site.url,)))
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        yield site
        site.is_over.set()
        site.shutdown()


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_download_shows_progress_and_happens_once(site, tmp_path, capsys):
    site.offer("a.bin", b"x" * 200_000)
    path = cached_download(site.url + "a.bin")
    name = hashlib.md5(f"{site.url}a.bin".encode()).hexdigest()
    assert path == cached_download(site.url + "a.bin") == str(tmp_path / "_dl_cache" / name)
    assert (pathlib.Path(path).read_bytes(), site.requests) == (b"x" * 200_000, 1)
    assert "Downloading a.bin: 100%" in capsys.readouterr().err


@pytest.mark.parametrize(("fault", "message"), [("cut", "5 of 10 bytes"), ("stall", "timed out")])
def test_half_a_download_leaves_nothing(site, tmp_path, monkeypatch, fault, message):
    monkeypatch.setattr(download, "_TIMEOUT_SECONDS", 0.3 if fault == "stall" else 30)
    site.offer("a", b"0123456789")
    site.fault = fault
    with pytest.raises(urllib.error.URLError, match=message):
        cached_download(site.url + "a")
    assert files_in(tmp_path) == []


def test_a_killed_download_is_not_taken_for_the_file(site, tmp_path):
    site.offer("a", bytes(400_000))
    site.fault = "stall"
    code = f"from chainer_lite.dataset import cached_download; cached_download('{site.url}a')"
    environment = os.environ | {"CHAINER_DATASET_ROOT": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code], env=environment) as process:
        has_started = site.is_stalled.wait(60)
        process.kill()
    assert has_started
    assert len(files_in(tmp_path)) == 1
    site.fault = None
    assert pathlib.Path(cached_download(site.url + "a")).read_bytes() == bytes(400_000)


def test_an_http_error_keeps_its_code(site):
    with pytest.raises(urllib.error.HTTPError, match="save it as") as caught:
        cached_download(site.url + "missing")
    assert caught.value.code == 404


def test_without_a_network_the_advice_works():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/"
        arguments = "toy", [url], "a", hashlib.md5(b"data").hexdigest()
        with pytest.raises(urllib.error.URLError, match=f"Cannot download {url}a") as caught:
            download.verified_file(*arguments)
        pathlib.Path(caught.value.reason.partition("save it as ")[2].strip()).write_bytes(b"data")
        assert download.verified_file(*arguments).read_bytes() == b"data"


def test_checksums_and_mirrors(site, tmp_path):
    md5 = site.offer("good/a", b"data")
    site.offer("bad/a", b"dada")
    with pytest.raises(OSError, match="sent a wrong file"):
        download.verified_file("toy", [site.url + "bad/"], "a", md5)
    assert files_in(tmp_path) == []
    sites = [site.url + folder for folder in ("gone/", "bad/", "good/")]
    path = download.verified_file("toy", sites, "a", md5)
    assert path.read_bytes() == b"data"
    path.write_bytes(b"dat")
    with pytest.raises(OSError, match="is damaged"):
        download.verified_file("toy", sites, "a", md5)


def test_chainers_downloads_are_used(site):
    md5 = site.offer("a", b"data")
    cached = cached_download(site.url + "a")
    assert (str(download.verified_file("toy", [site.url], "a", md5)), site.requests) == (cached, 1)


def test_cache_or_load_file(tmp_path):
    def create(path, error=None):
        pathlib.Path(path).write_text("whole")
        if error:
            raise error
        return "created"

    target = pathlib.Path(download.get_dataset_directory("a/b"), "cache")
    with pytest.raises(KeyboardInterrupt):
        cache_or_load_file(target, lambda path: create(path, KeyboardInterrupt), None)
    assert files_in(tmp_path) == []
    assert cache_or_load_file(target, create, None) == "created"
    assert cache_or_load_file(target, None, os.path.getsize) == 5


def random_bytes(*shape):
    return np.random.randint(256, size=shape, dtype=np.uint8)


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return gzip.compress(header + array.tobytes())


@pytest.mark.parametrize(
    ("get", "source"),
    [
        (D.get_mnist, "_MNIST"),
        (D.get_fashion_mnist, "_FASHION"),
        (D.get_kuzushiji_mnist, "_KUZUSHIJI"),
    ],
)
def test_mnist_formats(site, monkeypatch, get, source):
    arrays = random_bytes(3, 28, 28), np.uint8([5, 0, 4]), random_bytes(2, 28, 28), np.uint8([7, 2])
    md5s = tuple(map(site.offer, mnist._FILES, map(idx, arrays)))
    monkeypatch.setattr(
        mnist, source, getattr(mnist, source)._replace(md5s=md5s, system_folder=None)
    )
    train, test = get()
    image, label = test[1]
    assert (len(train), image.dtype, label.dtype, label) == (3, "float32", "int32", 2)
    np.testing.assert_allclose(image, arrays[2][1].ravel() / 255, rtol=2e-7)
    images, _ = get(withlabel=False, ndim=3, scale=255, dtype=np.uint8, rgb_format=True)
    assert np.array_equal(images, np.stack([arrays[0]] * 3, axis=1))
    image, label = get(ndim=2, scale=2, dtype=np.float16, label_dtype=np.int8)[0][0]
    assert np.array_equal(image, (arrays[0][0] / 127.5).astype(np.float16))
    assert (label.dtype, site.requests) == ("int8", 4)
    with pytest.raises(ValueError, match="ndim"):
        get(ndim=4)
    with pytest.raises(TypeError, match="scale=255"):
        get(dtype=np.uint8)


@pytest.mark.skipif(not DEBIAN.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_debians_fashion_mnist(site, tmp_path, monkeypatch):
    train, test = D.get_fashion_mnist(scale=255, dtype=np.uint8)
    assert (len(train), len(test), site.requests) == (60_000, 10_000, 0)
    assert np.bincount([label for _, label in test]).tolist() == [1000] * 10
    assert D.get_fashion_mnist_labels()[train[0][1]] == "Ankle boot"

    name = "train-images-idx3-ubyte.gz"
    os.truncate(shutil.copy(DEBIAN / name, tmp_path), 1000)
    monkeypatch.setattr(mnist, "_FASHION", mnist._FASHION._replace(system_folder=tmp_path))
    with pytest.raises(OSError, match=f"{name} is damaged"):
        D.get_fashion_mnist()


def offer_cifar(site, monkeypatch, name, batches):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as tar:
        for member, contents in batches.items():
            info = tarfile.TarInfo(f"folder/{member}")
            info.size = len(contents)
            tar.addfile(info, io.BytesIO(contents))
    archive = getattr(cifar, name)
    monkeypatch.setattr(
        cifar, name, archive._replace(md5=site.offer(archive.name, file.getvalue()))
    )


def python2_batch(pixels, key, label):
    """A batch of one image, pickled as Python 2 did it."""

    def text(value):
        return b"T" + struct.pack("<i", len(value)) + value

    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
    dtype += b"J\xff\xff\xff\xff" * 2 + b"K\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    array += b"(K\x01K\x01M\x00\x0c\x86" + dtype + b"\x89" + text(pixels.tobytes()) + b"tb"
    return b"\x80\x02}(" + text(b"data") + array + text(key) + b"]K" + bytes([label]) + b"au."


def test_cifar(site, monkeypatch):
    pixels = random_bytes(6, 3, 32, 32)
    names = [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]
    batches = {names[i]: python2_batch(pixels[i], b"labels", i) for i in (3, 5, 0, 1, 4, 2)}
    offer_cifar(site, monkeypatch, "_CIFAR10", batches)
    train, test = D.get_cifar10(scale=255)
    images, labels = zip(*train, *test, strict=True)
    assert (len(train), labels, labels[0].dtype) == (5, (0, 1, 2, 3, 4, 5), "int32")
    assert np.array_equal(images, pixels)

    batches = {name: python2_batch(pixels[0], b"fine_labels", 99) for name in ("train", "test")}
    offer_cifar(site, monkeypatch, "_CIFAR100", batches)
    image, label = D.get_cifar100(ndim=1)[1][0]
    assert (image.shape, label) == ((3072,), 99)


def test_cifar_runs_no_code(site, monkeypatch, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    offer_cifar(site, monkeypatch, "_CIFAR100", {"train": pickle.dumps(Trap())})
    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        D.get_cifar100()
    assert not (tmp_path / "sprung").exists()


def test_svhn(site, monkeypatch):
    pixels = random_bytes(32, 32, 3, 2)
    for label, name in enumerate(svhn._MD5S, 1):
        file = io.BytesIO()
        scipy.io.savemat(file, {"X": pixels, "y": np.uint8([[10], [label]])})
        monkeypatch.setitem(svhn._MD5S, name, site.offer(name, file.getvalue()))
    assert (len(D.get_svhn()), site.requests) == (2, 2)
    parts = D.get_svhn(scale=255, add_extra=True)
    assert [[label for _, label in part] for part in parts] == [[0, 1], [0, 2], [0, 3]]
    assert np.array_equal(parts[0][1][0][2], pixels[:, :, 2, 1])


def test_ptb(site, monkeypatch):
    for name, text in zip(ptb._MD5S, [b" b a \n a c \n", b" c \n", b" a b \n"], strict=True):
        monkeypatch.setitem(ptb._MD5S, name, site.offer(name, text))
    assert D.get_ptb_words_vocabulary() == {"b": 0, "a": 1, "<eos>": 2, "c": 3}
    words = D.get_ptb_words()
    assert [ids.tolist() for ids in words] == [[0, 1, 2, 1, 3, 2], [3, 2], [1, 0, 2]]
    assert words[0].dtype == np.int32
