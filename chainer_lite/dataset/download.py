"""The folder where data sets are kept, and downloading into it."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import pathlib
import sys
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from chainer_lite.support.files import PathLike, replacing

T = TypeVar("T")

_TIMEOUT_SECONDS = 30.0

_dataset_root = os.environ.get("CHAINER_DATASET_ROOT") or os.path.join(
    os.path.expanduser("~"), ".chainer", "dataset"
)


def get_dataset_root() -> str:
    """Return the folder of all data sets: `$CHAINER_DATASET_ROOT`, or `~/.chainer/dataset`."""
    return _dataset_root


def set_dataset_root(path: PathLike) -> None:
    """Keep data sets in another folder from now on."""
    global _dataset_root
    _dataset_root = os.fspath(path)


def get_dataset_directory(dataset_name: str, create_directory: bool = True) -> str:
    """Return the folder of one data set. Its name may contain slashes."""
    path = os.path.join(_dataset_root, dataset_name)
    if create_directory:
        os.makedirs(path, exist_ok=True)
    return path


def cached_download(url: str) -> str:
    """Return the path of a local copy of `url`, and download it first if there is none."""
    path = _cache_path(url)
    if not path.exists():
        _download(url, path, md5=None)
    return str(path)


def cache_or_load_file(
    path: PathLike, creator: Callable[[str], T], loader: Callable[[str], T]
) -> T:
    """Return `loader(path)` if the file exists, and otherwise `creator(temporary_path)`.

    The file that `creator` writes becomes `path` once it is whole.
    """
    if os.path.exists(path):
        return loader(os.fspath(path))
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        return creator(draft)


def verified_file(dataset_name: str, sites: Sequence[str], name: str, md5: str) -> pathlib.Path:
    """A file of a built-in data set, from its folder or else from the first site that has it."""
    path = pathlib.Path(_dataset_root, "pfnet", "chainer", dataset_name, name)
    if path.exists():
        if (found := _md5_of(path)) != md5:
            raise OSError(
                f"{path} is damaged, or is another file: its MD5 is {found}, not {md5}. Delete it "
                f"to download it again, or replace it with {sites[0]}{name}."
            )
        return path
    urls = [site + name for site in sites]
    for cached in map(_cache_path, urls):  # Chainer left its downloads there
        if cached.exists() and _md5_of(cached) == md5:
            return cached
    errors = []
    for url in urls:
        try:
            _download(url, path, md5)
            return path
        except OSError as error:
            errors.append(error)
    raise errors[0]


def _cache_path(url: str) -> pathlib.Path:
    name = hashlib.md5(url.encode(), usedforsecurity=False).hexdigest()
    return pathlib.Path(_dataset_root, "_dl_cache", name)


def _md5_of(path: PathLike) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _download(url: str, path: pathlib.Path, md5: str | None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    advice = f"Get the file in another way, and save it as {path}"
    with replacing(path) as draft:
        with open(draft, "wb") as file, contextlib.closing(_blocks(url, advice)) as blocks:
            file.writelines(blocks)
        if md5 is not None and (found := _md5_of(draft)) != md5:
            raise OSError(f"{url} sent a wrong file: its MD5 is {found}, not {md5}. {advice}")


def _blocks(url: str, advice: str) -> Generator[bytes, None, None]:
    import http.client
    import urllib.error
    import urllib.request

    tqdm = importlib.import_module("tqdm").tqdm
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            length = response.headers.get("Content-Length", "")
            total, received = int(length) if length.isdecimal() else None, 0
            label = f"Downloading {url.rpartition('/')[2].partition('?')[0]}"
            pause = 0.1 if sys.stderr is not None and sys.stderr.isatty() else 5.0  # spare a log
            with tqdm(desc=label, total=total, unit="B", unit_scale=True, mininterval=pause) as bar:
                while block := response.read(1 << 16):
                    yield block
                    received += len(block)
                    bar.update(len(block))
        if total is not None and received < total:
            raise ConnectionError(f"the connection ended after {received} of {total} bytes")
    except urllib.error.HTTPError as error:
        error.close()
        error.msg = f"{error.msg}. Cannot download {url}. {advice}"
        raise
    except (OSError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", error)
        raise urllib.error.URLError(f"Cannot download {url}: {reason}. {advice} ") from error
