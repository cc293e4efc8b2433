"""An iterator over any iterable of batches, such as a DataLoader or a streaming data set."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import json
from collections import abc
from typing import Any

from chainer_lite.configuration.slips import warn_user
from chainer_lite.dataset.collation import marked
from chainer_lite.dataset.iterator import Iterator
from chainer_lite.iterators import stream_state
from chainer_lite.iterators.epochs import positive
from chainer_lite.iterators.stream_state import Generators, decoded, encoded, fingerprint
from chainer_lite.model.serializer import AbstractSerializer


def is_stream(batches: Any) -> bool:
    """Whether this is an iterable, or a function that makes one, and no iterator of our kind."""
    is_iterator = hasattr(batches, "next") or hasattr(batches, "is_new_epoch")
    return not is_iterator and (isinstance(batches, abc.Iterable) or callable(batches))


def start_pass(source: Any) -> abc.Iterator[Any]:
    return iter(source if isinstance(source, abc.Iterable) else source())


def declared_length(source: Any) -> int | None:
    try:
        return len(source)
    except (TypeError, NotImplementedError):  # a DataLoader has `__len__` even if its data has none
        return None


def used_up(source: Any) -> RuntimeError:
    return RuntimeError(
        f"The {type(source).__name__} has no more batches. One that can be read only once, such as "
        "a generator, serves for one epoch. For more, give a list, or the function that makes it."
    )


@dataclasses.dataclass
class _Pass:
    """How far one reading of the iterable has come, and what it takes to get there again."""

    epoch: int
    generators: dict[str, Any]  # their states before it began
    count: int = 0  # the batches that were handed out
    checksum: int = 0  # of those
    next_checksum: int | None = None  # of the batch that was read ahead
    own_state: Any = None  # the iterable's, after those batches
    is_over: bool = False


class StreamIterator(Iterator):
    """Yields the batches of an iterable, again and again. Each pass over it is an epoch.

    `batches` may also be a function that returns an iterable. `length` is the number of batches in
    a pass, by default `len(batches)`. Without one, it reads a batch ahead to see the epoch end, and
    `epoch_detail` has no fraction in the first epoch. Before each pass it calls any `set_epoch` of
    the iterable, its `dataset` and its `sampler`.

    A load goes back to the saved place: by the iterable's `state_dict` or `serialize` if it has
    one, and otherwise by reading the saved pass again. A warning tells if that gives other batches.
    """

    _pass: _Pass | None = None
    _rest: abc.Iterator[Any] | None = None  # of that pass; None after a load

    def __init__(self, batches: Any, length: int | None = None) -> None:
        if not is_stream(batches):
            raise TypeError(f"Expected an iterable of batches, not a {type(batches).__name__}.")
        self._source = batches
        self._length = None if length is None else positive("length", length)
        self._generators = Generators(batches)
        self.epoch, self.epoch_detail, self.is_new_epoch = 0, 0.0, False
        self.previous_epoch_detail: float | None = None
        self._last_count = 0  # the batches of the last whole pass
        self._ahead: list[Any] = []

    def __next__(self) -> Any:
        if self._pass is not None and self._rest is None:
            self._resume(self._pass)
        self.previous_epoch_detail, self.is_new_epoch = self.epoch_detail, False
        if self._pass and not self._pass.is_over and not self._read_ahead():
            self._end_epoch(self._pass)  # it was shorter than its length said
        if self._pass is None or self._pass.is_over:
            self._pass = _Pass(self.epoch, self._generators.states())
            self._open(self._pass)
            if not self._read_ahead():
                raise used_up(self._source)

        batch, this = self._ahead.pop(), self._pass
        this.count, this.checksum = this.count + 1, fingerprint(batch, this.checksum)
        this.next_checksum = this.own_state = None
        length = self._length or declared_length(self._source)
        self.epoch_detail = self.epoch + self._fraction(this.count, length or self._last_count)
        if length is None or this.count >= length:
            batch = copy.deepcopy(batch)  # the iterable may fill the same arrays again
            self._look_for_end(this)
        return marked(batch)

    @staticmethod
    def _fraction(count: int, length: int) -> float:
        return count / max(length, count + 1) if length else 0

    def _open(self, this: _Pass) -> None:
        source = self._source
        for part in (source, getattr(source, "dataset", None), getattr(source, "sampler", None)):
            if hasattr(part, "set_epoch"):
                part.set_epoch(this.epoch)  # type: ignore[union-attr]
        if this.own_state is not None:
            stream_state.load_own_state(source, this.own_state)
        self._rest = start_pass(source)

    def _read_ahead(self) -> bool:
        """Have the next batch in `_ahead`, and tell whether the pass has one."""
        assert self._rest is not None
        self._ahead = self._ahead or list(itertools.islice(self._rest, 1))
        return bool(self._ahead)

    def _look_for_end(self, this: _Pass) -> None:
        self._note_own_state()
        if self._read_ahead():
            this.next_checksum = fingerprint(self._ahead[0])
        else:
            self._end_epoch(this)

    def _note_own_state(self) -> None:
        """Note the iterable's state after the last batch, before anything is read ahead."""
        if self._pass is not None and self._rest is not None and self._pass.own_state is None:
            self._pass.own_state = stream_state.own_state(self._source)

    def _end_epoch(self, this: _Pass) -> None:
        this.is_over, self._last_count = True, this.count
        self.epoch += 1
        self.epoch_detail, self.is_new_epoch = float(self.epoch), True

    def _resume(self, saved: _Pass) -> None:
        """Go to where a loaded pass was, with the random numbers that it had."""
        present = self._generators.states()
        self._generators.restore(saved.generators)
        try:
            self._open(saved)
            is_same = saved.own_state is not None or self._skip(saved.count) == saved.checksum
            if saved.next_checksum is not None:
                is_same &= self._read_ahead() and fingerprint(self._ahead[0]) == saved.next_checksum
            elif saved.is_over:
                self._read_ahead()  # so that the iterable, too, sees its pass end
                self._ahead = []
        finally:
            self._generators.restore(present)
        if not is_same:
            warn_user(
                f"The {type(self._source).__name__} did not repeat its batches of epoch "
                f"{saved.epoch}, so this run may differ from an unbroken one. Give it a seeded "
                "generator of its own, or `state_dict` and `load_state_dict`."
            )

    def _skip(self, count: int) -> int:
        """Read and drop batches, and return their checksum."""
        assert self._rest is not None
        checksum = 0
        for batch in itertools.islice(self._rest, count):
            checksum = fingerprint(batch, checksum)
        return checksum

    def serialize(self, serializer: AbstractSerializer) -> None:
        self._note_own_state()
        this = self._pass
        names = ("epoch", "epoch_detail", "previous_epoch_detail", "is_new_epoch", "_last_count")
        progress = {name: getattr(self, name) for name in names}
        text = json.dumps(encoded([progress, this and vars(this), self._generators.states()]))
        if (stored := serializer("stream", text)) != text:
            progress, saved, generators = decoded(json.loads(stored))
            vars(self).update({name: progress[name] for name in names})
            self._pass, self._rest, self._ahead = saved and _Pass(**saved), None, []
            self._generators.restore(generators)

    def finalize(self) -> None:
        """Let go of the open pass, so that its workers end."""
        self._note_own_state()  # for a snapshot after the run
        self._rest, self._ahead = None, []

    def __del__(self) -> None:
        """The pass goes with this object, and no state is needed then."""
