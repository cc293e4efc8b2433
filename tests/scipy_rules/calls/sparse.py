"""`scipy.sparse`. In a call, `S` is short for `sp.sparse`, and `A` for a matrix with duplicates."""

import re

import numpy as np

from tests.scipy_rules.table import rows

CONSTANTS = {
    "row": np.array([0, 2, 1, 0, 2, 0]),
    "col": np.array([0, 2, 1, 2, 0, 0]),
    "free": np.array([2, 0]),
}


def _in_full(text):
    text = re.sub(r"\bA\b", "S.coo_array((line, (row, col)), shape=(3, 3))", text)
    return re.sub(r"\bS\.", "sp.sparse.", text)


# fmt: off
ROWS = rows(_in_full("""
    A.toarray(), A.tocsc().data, A.T @ u, A.sum(0), A.sum(), A.tocsr().diagonal(-2)
    S.csr_array((w, [1, 0, 2, 1], [0, 1, 3, 4]), shape=(3, 3)) @ c
    S.csr_matrix(([s, 2 * s, u[0]], ([0, 1, 1], [1, 0, 2]))) * v
    (S.csr_array(M) @ A - A.multiply(A.T) / s).toarray()
    A.tocsr()[free][:, free].toarray(), A.tocsc()[np.ix_(free, free)].data, A.tocsr()[0, 0]
    (S.diags([u[1:], v, s], [-1, 0, 1]) * S.spdiags(a, [0, 1], 3, 3)).toarray()
    S.kron(S.eye(2), S.diags_array(u), format="csr").data, S.kron(A, a).toarray()
    S.bmat([[A, None], [a, S.eye(2)]]).toarray(), S.block_diag([A, a]).toarray()
    S.linalg.spsolve(A.tocsr() + 5 * S.eye_array(3), u)
    S.linalg.spsolve((1j * A + S.diags_array(v + 5)).tocsc(), c)
    S.linalg.splu(S.csc_array(M * (1 + 1j) + 1j)).solve(c, "H")
"""))
