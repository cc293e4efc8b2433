"""The error for inputs that an op cannot take."""


class InvalidType(TypeError, ValueError):
    """An op was given a wrong dtype, shape, device or number of inputs.

    Call it with a message, or as `InvalidType(expect, actual, msg=None)`.
    """

    def __init__(self, expect: str, actual: str | None = None, msg: str | None = None) -> None:
        message = expect if actual is None else f"Expect: {expect}\nActual: {actual}"
        super().__init__(message if msg is None else f"{msg}\n{message}")
        self.expect = expect
        self.actual = actual


class LostDerivative(TypeError):
    """Inside a transform, a value was about to go where its derivative could not follow."""
