"""A model that comes as several files, with a JSON index that says which key is in which."""

from __future__ import annotations

import json
import os
import pathlib
from collections.abc import Mapping

from chainer_lite.backends.arrays import Array
from chainer_lite.serializers.entries import Entries, Header, readable, reading
from chainer_lite.serializers.values import DamagedFile, listed
from chainer_lite.support.files import PathLike

_INDEX_SUFFIX = ".index.json"
_PYTORCH_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt")


def find_weights(filename: PathLike) -> str:
    """The name itself, or if it is a folder's, that of the index or of the only file in it."""
    folder = pathlib.Path(name := os.fsdecode(filename))
    if not folder.is_dir():
        return name
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    files = [name for name in names if name.endswith(".safetensors")]
    indexes = [name for name in names if name.endswith(f".safetensors{_INDEX_SUFFIX}")]
    # A whole file beside an index of the same name is another version of the model.
    found = indexes + [name for name in files if not indexes or name + _INDEX_SUFFIX in indexes]
    if len(found) > 1:
        raise ValueError(
            f"Cannot tell which model in {folder} to load: {listed(found)}. Give the name of one "
            "file, or of the index of its shards."
        )
    if not found:
        for name in names:
            if name.endswith(_PYTORCH_SUFFIXES) and not name.startswith("training_args"):
                readable(folder / name)  # this says how to convert it
        raise FileNotFoundError(f"The folder {folder} has no safetensors file, and no index.")
    return str(folder / found[0])


def read_index(source: str) -> dict[str, str]:
    """Map each key to the file that holds it."""
    text, folder = pathlib.Path(source).read_bytes(), pathlib.Path(source).parent
    with reading(f"{source}, which is damaged or is no index of shards"):
        index = json.loads(text)
        shards = index.get("weight_map") if isinstance(index, dict) else None
        if not (isinstance(shards, dict) and all(isinstance(x, str) for x in shards.values())):
            raise ValueError('it needs a "weight_map" from keys to file names.')
        names = sorted(set(shards.values()))
        for name in names:
            if pathlib.PurePath(name).anchor or ".." in pathlib.PurePath(name).parts:
                raise ValueError(f"it names {name!r}, which is outside its folder.")
    if absent := [name for name in names if not (folder / name).is_file()]:
        raise FileNotFoundError(f"{source} names shards that are missing: {listed(absent, 20)}.")
    paths = {name: str(folder / name) for name in names}
    return {key: paths[name] for key, name in shards.items()}


class Shards(Entries):
    """The arrays of several open files, by file name, as those of one."""

    def __init__(self, index: Mapping[str, str], files: Mapping[str, Entries], source: str) -> None:
        if absent := [key for key, name in index.items() if key not in files[name]]:
            raise DamagedFile(
                f"Cannot load {source}: it lists keys that their shards, such as "
                f"{index[absent[0]]}, lack: {listed(absent, 20)}."
            )
        holders = {key: files[name] for key, name in index.items()}
        for file in files.values():
            for key in file:
                if key not in index and holders.setdefault(key, file) is not file:
                    raise DamagedFile(
                        f"Cannot load {source}: it does not say which shard's {key!r} to take."
                    )
        self._index: Mapping[str, Entries] = holders

    def header(self, key: str) -> Header:
        return self._index[key].header(key)

    def __getitem__(self, key: str) -> Array:
        return self._index[key][key]
