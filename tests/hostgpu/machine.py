"""The state of the emulated GPU, and a log of what it was asked to do."""

import dataclasses


class NotEmulated(NotImplementedError):
    """CuPy would run code that was compiled ahead of time, for a device."""


@dataclasses.dataclass
class Machine:
    reverse_threads: bool = False  # the opposite order exposes a missing barrier
    launches: list = dataclasses.field(default_factory=list)  # kernel names, and "gemm"
    errors: list = dataclasses.field(default_factory=list)  # callbacks from C cannot raise
    copies_to_host: int = 0
    synchronizations: int = 0

    def reset(self):
        vars(self).update(vars(Machine()))


machine = Machine()
