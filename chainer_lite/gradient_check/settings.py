"""What a check is told."""

from __future__ import annotations

import dataclasses

import numpy as np

LEAST_SIGNAL_TO_NOISE = 5  # of a measurement that can tell a right gradient from a wrong one


@dataclasses.dataclass(frozen=True)
class Settings:
    """`floor` stands in for a missing `atol`, as a share of the gradient's typical size."""

    eps: float | None
    atol: float | None
    rtol: float
    floor: float
    detect_nondifferentiable: bool

    def __post_init__(self) -> None:
        if self.eps is not None and not 0 < self.eps < np.inf:
            raise ValueError(f"eps must be positive, but is {self.eps}.")
        for name, value in ("atol", self.atol or 0), ("rtol", self.rtol):
            if not 0 <= value < np.inf:
                raise ValueError(f"{name} must be finite and not negative, but is {value}.")
