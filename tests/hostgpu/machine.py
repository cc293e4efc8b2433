"""The state of the emulated GPU, and a log of what it was asked to do."""

import dataclasses
import threading


class NotEmulated(NotImplementedError):
    """CuPy would run code that was compiled ahead of time, for a device."""


class _Current(threading.local):
    device = 0


current = _Current()


@dataclasses.dataclass
class Machine:
    reverse_threads: bool = False  # and blocks: the opposite order exposes a missing barrier
    last_blocks: int = 0  # if not 0, only so many run, which makes huge arrays affordable
    # Names of kernels, and "gemm", "memset" and "memcpy" for the other work on a device.
    launches: list = dataclasses.field(default_factory=list)
    places: set = dataclasses.field(default_factory=set)  # where those ran: (device, stream)
    products: list = dataclasses.field(default_factory=list)  # the data types and compute type
    errors: list = dataclasses.field(default_factory=list)  # callbacks from C cannot raise
    copies_to_host: int = 0
    synchronizations: int = 0
    unpinned_uploads: int = 0  # on a device these may wait for the stream
    unpinned_downloads: int = 0  # and these do
    compilations: int = 0

    def note(self, name, stream):
        self.launches.append(name)
        self.places.add((current.device, stream))

    def reset(self):
        vars(self).update(vars(Machine()))


machine = Machine()
