"""Rotations and k-d trees. In a call, `R` is short for `Rotation`."""

from tests.scipy_rules.table import rows

ROWS = [
    *rows(
        """
        R.from_euler("zx", a[:, :2]).inv().apply(u)
        (R.from_rotvec(u) * R.from_quat(c)).as_rotvec()
        """.replace("R.", "sp.spatial.transform.Rotation.")
    ),
    *rows("sp.spatial.KDTree(c.T).query(a, 2)[0]", replays=False, maps=False),
]
