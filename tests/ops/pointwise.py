"""Rows for functions that are one formula."""

from tests.ops.table import elementwise, uniform


def formula_rows(*arguments, **options):
    """`elementwise` without the 0-dimensional row, for which a GPU would compile each kernel again.

    test_pointwise.py runs the matrix rows on single elements instead.
    """
    return [row for row in elementwise(*arguments, **options) if not row.case.endswith("scalar")]


def unsummed_in_chainer(rows):
    """Mark the rows that broadcast, where Chainer gives a gradient the shape of the output."""
    for row in rows:
        if row.case.endswith("broadcast"):
            row.unlike_chainer_gradient = "sum the gradient of a broadcast input"
    return rows


def between(low, high):
    return lambda *shape: uniform(*shape, low=low, high=high)
