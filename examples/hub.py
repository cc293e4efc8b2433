"""The files of a published model, for the examples that load one."""

import json
import pathlib

import huggingface_hub


def fetch(model, filename):
    """The path of a file of `model`, which is a folder or a name on the Hugging Face hub."""
    if pathlib.Path(model).is_dir():
        return pathlib.Path(model, filename).resolve(strict=True)
    return pathlib.Path(huggingface_hub.hf_hub_download(str(model), filename))


def read_config(model, **supported):
    """Read config.json. A setting that it has must be as in `supported`."""
    config = json.loads(fetch(model, "config.json").read_text(encoding="utf-8"))
    for key, value in supported.items():
        if config.get(key, value) != value:
            raise ValueError(f"{model} has {key} {config[key]!r}. This example needs {value!r}.")
    return config
