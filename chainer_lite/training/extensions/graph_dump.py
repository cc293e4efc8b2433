"""Drawing the graph of a training step."""

from __future__ import annotations

import contextlib
import pathlib
import shutil
import subprocess
import threading
import warnings
from collections.abc import Mapping
from typing import Any

from chainer_lite.autograd.variable import Variable
from chainer_lite.computational_graph import build_computational_graph
from chainer_lite.configuration import config, using_config
from chainer_lite.model.serializer import AbstractSerializer
from chainer_lite.support.files import PathLike, replacing
from chainer_lite.training.extension import Extension
from chainer_lite.training.trainer import Trainer

_RENDER_SECONDS = 60  # laying out an unrolled recurrent network can take hours


class _GraphKeeping(threading.local):
    """Turns `config.keep_graph_on_report` on for as long as any DumpGraph is waiting."""

    def __init__(self) -> None:
        self._waiting: set[object] = set()
        self._setting = contextlib.ExitStack()

    def request(self, extension: object) -> None:
        if not self._waiting:
            self._setting.enter_context(using_config("keep_graph_on_report", True))
        self._waiting.add(extension)

    def release(self, extension: object) -> None:
        self._waiting.discard(extension)
        if not self._waiting:
            self._setting.close()


_graph_keeping = _GraphKeeping()


class DumpGraph(Extension):
    """Writes the graph of the reported Variable `root_name`, such as 'main/loss', once.

    The DOT text goes to `filename` (or `out_name`, its older name) in the trainer's folder. If
    Graphviz is installed, a PNG goes beside it. Until then reported Variables keep their graphs,
    which costs memory. A style is a dict of Graphviz node attributes.
    """

    default_name = "dump_graph"

    def __init__(
        self,
        root_name: str,
        filename: PathLike | None = None,
        variable_style: Mapping[str, Any] | None = None,
        function_style: Mapping[str, Any] | None = None,
        *,
        out_name: PathLike = "cg.dot",
    ) -> None:
        self._root_name = root_name
        self._filename = out_name if filename is None else filename
        self._variable_style = "default" if variable_style is None else variable_style
        self._function_style = "default" if function_style is None else function_style
        self._flag_called = False

    def initialize(self, trainer: Trainer) -> None:
        if not self._flag_called:
            _graph_keeping.request(self)

    def trigger(self, trainer: Trainer) -> bool:
        """Fires until the graph is written."""
        return not self._flag_called

    def __call__(self, trainer: Trainer) -> None:
        if self._flag_called:
            return
        _graph_keeping.release(self)
        graph = build_computational_graph(
            self._root(trainer.observation),
            variable_style=self._variable_style,
            function_style=self._function_style,
        )
        path, text = pathlib.Path(trainer.out, self._filename), graph.dump().encode()
        with replacing(path) as draft:
            pathlib.Path(draft).write_bytes(text)
        self._flag_called = True
        _render(text, path)

    def _root(self, observation: Mapping[str, Any]) -> Variable:
        if self._root_name not in observation:
            raise KeyError(
                f"DumpGraph: {self._root_name!r} was not reported, only {list(observation)}."
            )
        root = observation[self._root_name]
        if not isinstance(root, Variable):
            raise TypeError(
                f"DumpGraph: {self._root_name!r} is a {type(root).__name__}, which has no graph. "
                "Report the Variable itself."
            )
        return root

    def finalize(self) -> None:
        _graph_keeping.release(self)

    def serialize(self, serializer: AbstractSerializer) -> None:
        serializer("_original_flag", config.keep_graph_on_report)  # only Chainer reads it
        self._flag_called = serializer("_flag_called", self._flag_called)


dump_graph = DumpGraph


def _render(text: bytes, source: pathlib.Path) -> None:
    """Draw a PNG if Graphviz is there. A failure is no reason to stop training."""
    if (dot := shutil.which("dot")) is None:
        return
    try:
        image = subprocess.run(
            [dot, "-Tpng"], input=text, capture_output=True, check=True, timeout=_RENDER_SECONDS
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        details = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()
        warnings.warn(f"Graphviz could not draw {source}: {error} {details}".strip(), stacklevel=2)
        return
    with replacing(source.with_suffix(".png.png" if source.suffix == ".png" else ".png")) as draft:
        pathlib.Path(draft).write_bytes(image)
