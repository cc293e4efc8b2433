"""The errors of an export."""


class ExportError(RuntimeError):
    """A model has no right form in ONNX. The message names the cause, and the line."""


class Unsupported(Exception):
    """A converter cannot take a call. Its message completes "cannot be exported, because ..."."""


def refusal(reason: str, line: str, remedy: str = "") -> ExportError:
    """`reason` completes "it ...", and `remedy` is a sentence without its full stop."""
    advice = f" {remedy}." if remedy else ""
    return ExportError(f"The model cannot be exported, because it {reason} ({line}).{advice}")
