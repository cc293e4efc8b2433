"""Saving and loading links, optimizers and trainers."""

from chainer_lite.serializers.hdf5 import HDF5Deserializer, HDF5Serializer, load_hdf5, save_hdf5
from chainer_lite.serializers.npz import DictionarySerializer, NpzDeserializer, load_npz, save_npz
from chainer_lite.serializers.safetensors import load_safetensors, save_safetensors

__all__ = [
    "DictionarySerializer",
    "HDF5Deserializer",
    "HDF5Serializer",
    "NpzDeserializer",
    "load_hdf5",
    "load_npz",
    "load_safetensors",
    "save_hdf5",
    "save_npz",
    "save_safetensors",
]
