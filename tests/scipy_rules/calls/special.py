"""`scipy.special`. A row holds several functions, since each row is swept many times."""

import numpy as np
import scipy.special

from tests.scipy_rules.table import Row, rows

INPUTS = {
    "x": np.array([0.3, 0.8]),
    "h": np.array([[1.4], [2.7]]),
    "g": np.array(1.9),
}


def _each(names, arguments):
    return Row(", ".join(f"sp.special.{name}({arguments})" for name in names.split()))


ROWS = [
    *rows("""
    sp.special.logsumexp(a), sp.special.logsumexp(a, 1, keepdims=True), sp.special.logsumexp(s)
    sp.special.logsumexp(a, axis=0, b=u, return_sign=True), sp.special.logsumexp(u, (0, 1), p)
    sp.special.softmax(a), sp.special.log_softmax(a, axis=-1), sp.special.softmax(a, 0)
    sp.special.polygamma([1, 2], h), sp.special.multigammaln(h, 3), sp.special.zeta(2.5, h)
    sp.special.factorial(h), sp.special.comb(h, x), sp.special.gammasgn(-h)
    sp.special.hyp1f1(0.5, 1.5, x), sp.special.hyp2f1(0.5, 1, 2.5, x), sp.special.lambertw(x)
    sp.special.eval_legendre([[0], [3]], x), sp.special.voigt_profile(x, h, g)
    sp.special.spherical_jn([0, 2], h), sp.special.spherical_yn(1, h, derivative=True)
    sp.special.spherical_in(1, h), sp.special.spherical_kn([0, 1], h)
    sp.special.jv(1.5, x + 1j * g), sp.special.wofz(x + 1j * g), sp.special.kve(1, x + 1j * g)
    """),
    _each("logit log_expit entr exprel log1p expm1", "x"),
    _each("expi exp1 erfi dawsn ellipk ellipe", "x"),
    _each("xlogy xlog1py rel_entr kl_div boxcox boxcox1p", "h, x"),
    _each("gamma rgamma loggamma", "x"),
    _each("beta betaln poch binom", "h, x"),
    _each("gammainc gammaincc gammaincinv gammainccinv", "h, x"),
    _each("betainc betaincc betaincinv betainccinv", "h, g, x"),
    _each("j0 j1 y0 y1 i0 i1", "h"),
    _each("k0 k1 i0e i1e k0e k1e", "h"),
    _each("jv yv iv kv ive kve", "1.5, h"),
    _each("yn kn hankel1 hankel2", "2, h"),
]
ROWS.append(_each("huber pseudo_huber", "x, h - 2.1"))
if hasattr(scipy.special, "softplus"):
    ROWS.append(_each("softplus", "x"))
