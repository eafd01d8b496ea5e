{# Each routine uses only +, -, * and /, and gives NaN, which fails every test, outside the domain that it handles.
   float_filter.py allows an error of 2^-46 times the result for sqrt, times 1 + |x| for exp's relative error and
   for the absolute errors of sin, cos and atan, and times 1 + |result| for log. Each routine is within 2^-49. #}
{% set used = tables.operations.union(estimator.operations if estimator else []) %}
{% if not used.isdisjoint(["ABS", "DIVIDE", "SQRT", "EXP", "LOG", "SIN", "COS", "ATAN"]) %}
typedef union {
    double value;
    uint64_t bits;
} cpsverify_binary64;

{% endif %}
{% if not used.isdisjoint(["DIVIDE", "SQRT", "EXP", "LOG", "SIN", "COS"]) %}
static double cpsverify_get_nan(void)
{
    const cpsverify_binary64 result = {.bits = UINT64_C(0x7ff8) << 48};
    return result.value;
}

{% endif %}
{% if "ABS" in used or "ATAN" in used %}
static double cpsverify_abs(double x)
{
    cpsverify_binary64 result = {x};
    result.bits &= UINT64_MAX >> 1;
    return result.value;
}

{% endif %}
{% if "SQRT" in used %}
/* Halving the exponent is within 7%, and each Newton step squares the relative error. */
static double cpsverify_sqrt(double x)
{
    cpsverify_binary64 root = {x};
    if (!(x > 1e-300 && x <= DBL_MAX)) {
        return x >= 0.0 && x <= 1e-300 ? 0.0 : cpsverify_get_nan();
    }
    root.bits = (root.bits >> 1) + (UINT64_C(0x3ff) << 51);
    for (int step = 0; step < 4; ++step) {
        root.value = 0.5 * (root.value + x / root.value);
    }
    return root.value;
}

{% endif %}
{% if "EXP" in used %}
/* x = k ln 2 + r with |r| < 0.35, where the Taylor series' remainder after degree 13 is below 2^-57. */
static double cpsverify_exp(double x)
{
    if (!(x > -700.0 && x < 700.0)) {
        return x <= -700.0 ? 0.0 : cpsverify_get_nan();
    }
    const int32_t k = (int32_t)(x * 0x1.71547652b82fep+0 + 1023.5) - 1023;
    const double r = x - k * 0x1.62e42fefa39efp-1;
    const cpsverify_binary64 scale = {.bits = (uint64_t)(k + 1023) << 52};
    double sum = 1.0;
    for (int degree = 13; degree > 0; --degree) {
        sum = 1.0 + sum * r / degree;
    }
    return sum * scale.value;
}

{% endif %}
{% if "LOG" in used %}
/* x = 2^k m with m in [0.75, 1.5), and ln m = 2 atanh s with |s| <= 0.2: the remainder is below 2^-60. */
static double cpsverify_log(double x)
{
    cpsverify_binary64 m = {x};
    if (!(x > 1e-300 && x < 1e300)) {
        return cpsverify_get_nan();
    }
    const uint64_t biased_k = (m.bits + (UINT64_C(1) << 51)) >> 52;
    m.bits += (UINT64_C(1023) - biased_k) << 52;
    const double s = (m.value - 1.0) / (m.value + 1.0);
    double sum = 0.0;
    for (int degree = 23; degree > 0; degree -= 2) {
        sum = 1.0 / degree + sum * s * s;
    }
    return ((int32_t)biased_k - 1023) * 0x1.62e42fefa39efp-1 + 2.0 * s * sum;
}

{% endif %}
{% if "SIN" in used or "COS" in used %}
/* Returns sin(x + quarter_turns pi / 2). x = k pi / 2 + r with |r| < 0.8: the remainder is below 2^-57. */
static double cpsverify_sin(double x, uint32_t quarter_turns)
{
    if (!(x > -1e9 && x < 1e9)) {
        return cpsverify_get_nan();
    }
    const int32_t k = (int32_t)(x * 0x1.45f306dc9c883p-1 + (x < 0.0 ? -0.5 : 0.5));
    const double r = x - k * 0x1.921fb54442d18p+0;
    const uint32_t quadrant = ((uint32_t)k + quarter_turns) % 4;
    double sum = 1.0;
    for (int degree = quadrant % 2 ? 16 : 17; degree > 1; degree -= 2) {
        sum = 1.0 - sum * r * r / (degree * (degree - 1));
    }
    sum = quadrant % 2 ? sum : sum * r;
    return quadrant < 2 ? sum : -sum;
}

{% endif %}
{% if "ATAN" in used %}
/* Two identities reduce the argument to |t| < 0.42, where the remainder after degree 41 is below 2^-59. */
static double cpsverify_atan(double x)
{
    const double size = cpsverify_abs(x), ratio = size > 1.0 ? 1.0 / size : size;
    const double t = ratio > 0.414 ? (ratio - 1.0) / (ratio + 1.0) : ratio;
    double sum = 0.0;
    for (int degree = 41; degree > 0; degree -= 2) {
        sum = 1.0 / degree - sum * t * t;
    }
    sum = t * sum + (ratio > 0.414 ? 0x1.921fb54442d18p-1 : 0.0);
    sum = size > 1.0 ? 0x1.921fb54442d18p+0 - sum : sum;
    return x < 0.0 ? -sum : sum;
}

{% endif %}
