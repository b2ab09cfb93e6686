"""Fit the kernels' polynomials.

python tools/make_coefficients.py > givdist/kernels/coefficients.py
"""

import mpmath as mp

mp.mp.dps = 60
TAIL_SCALE = 4


def tail(s):
    """c(x) / t, where phi(x) / Q(x) = x + 1 / (x + c(x)), t = K / (x + K) and s = 2 t - 1."""
    t = (s + 1) / 2
    x = TAIL_SCALE / t - TAIL_SCALE
    return (1 / (mp.npdf(x) / mp.ncdf(-x) - x) - x) / t


def log_ratio(square):
    """log((1 + s) / (1 - s)) / s, as a function of s squared."""
    return 2 * mp.atanh(mp.sqrt(square)) / mp.sqrt(square)


FITS = {
    "TAIL": (tail, (-1, 1), {32: 12, 64: 26}),
    "EXP": (mp.exp, (-0.3467, 0.3467), {32: 7, 64: 12}),
    "LOG": (log_ratio, (0, 0.0295), {32: 4, 64: 8}),
}

print('"""Polynomials by float width, lowest power first. From tools/make_coefficients.py."""\n')
print(f"TAIL_SCALE = {TAIL_SCALE:.1f}")
for name, (function, span, sizes) in FITS.items():
    print(f"{name} = {{")
    for bits, size in sizes.items():
        print(f"    {bits}: (")
        for coefficient in mp.chebyfit(function, span, size, asc=True):
            print(f"        {float(coefficient)!r},")
        print("    ),")
    print("}")
