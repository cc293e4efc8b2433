// The special functions of CUDA's math library that the host's lacks, computed in long double.

namespace host {

const long double erf_slope_at_zero = 2 / sqrtl(M_PIl);

inline long double scaled_erfc(long double x) {
    if (x < 20) return expl(x * x) * erfcl(x);
    long double fraction = x;  // Laplace's continued fraction
    for (int k = 20; k > 0; k--) fraction = x + k / 2.0L / fraction;
    return erf_slope_at_zero / 2 / fraction;
}

inline long double inverse_erf(long double p);

inline long double inverse_erfc(long double q) {
    if (q > 1) return -inverse_erfc(2 - q);
    if (q > 0.5) return inverse_erf(1 - q);
    if (!(q > 0)) return q == 0 ? INFINITY : NAN;
    long double x = sqrtl(-logl(q));  // Newton's method on log(erfc(x)), from above
    for (int i = 0; i < 12; i++) x += logl(erfcl(x) / q) * scaled_erfc(x) / erf_slope_at_zero;
    return x;
}

inline long double inverse_erf(long double p) {
    if (fabsl(p) >= 0.5) return p > 0 ? inverse_erfc(1 - p) : -inverse_erfc(1 + p);
    long double x = 0;
    for (int i = 0; i < 12; i++) x += (p - erfl(x)) * expl(x * x) / erf_slope_at_zero;
    return x;
}

}  // namespace host

#define OVERLOADS(name, value)                      \
    inline double name(double x) { return value; }  \
    inline float name(float x) { return value; }    \
    inline float name##f(float x) { return value; }
OVERLOADS(erfcx, host::scaled_erfc(x))
OVERLOADS(erfinv, host::inverse_erf(x))
OVERLOADS(erfcinv, host::inverse_erfc(x))
OVERLOADS(normcdfinv, -sqrtl(2) * host::inverse_erfc(2.0L * x))
OVERLOADS(sinpi, x == rintl(x) ? 0 : sinl(M_PIl * remainderl(x, 2)))
OVERLOADS(cospi, cosl(M_PIl * remainderl(x, 2)))
OVERLOADS(cyl_bessel_i0, std::cyl_bessel_il(0, fabsl(x)))
OVERLOADS(cyl_bessel_i1, copysignl(std::cyl_bessel_il(1, fabsl(x)), x))
#undef OVERLOADS
