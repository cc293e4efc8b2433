"""`check_op`: a proof of all that this library assumes of an op or a link.

`pure` turns the caller's function into one of its arguments alone, and `call` evaluates that at a
point. Most checks in `table` vary how a call is made, and have `judge` compare the results
within the bounds that `tolerance` measures.
"""

from chainer_lite.gradient_check.op_checks.report import OpCheckError, OpReport
from chainer_lite.gradient_check.op_checks.runner import check_op

__all__ = ["OpCheckError", "OpReport", "check_op"]
