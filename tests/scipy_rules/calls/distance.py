from tests.scipy_rules.table import rows

ROWS = rows(
    """
    cdist(a, c.T), cdist(a, plain, "sqeuclidean", w=p[0]); cdist(a, b, w=p[0]), pdist(c)
    cdist(a, b, "cityblock", w=p[0]), pdist(c, "chebyshev"); pdist(M, "minkowski", p=3, w=p[0])
    cdist(a, b, "cosine"), pdist(M, "correlation", w=p[0])
    cdist(a, b, "seuclidean"), cdist(plain, a, "seuclidean", V=p[0])
    cdist(a, b, "mahalanobis", VI=M @ M.T + M / 9), pdist(t.reshape(12, 2), "mahalanobis")
    squareform(line), squareform(squareform(u)), squareform(M, checks=False)
    np.exp(-cdist(c.T / u, c.T / u) ** 2)
    """.replace("cdist(", "sp.spatial.distance.cdist(")
    .replace("pdist(", "sp.spatial.distance.pdist(")
    .replace("squareform(", "sp.spatial.distance.squareform(")
)
