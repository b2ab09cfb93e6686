"""Matrices as plain lists, to compare with what a person would read."""

from math import inf

GAP = None


def below(limit):
    return (-inf, limit)


def above(limit):
    return (limit, inf)


def cells(data):
    """Each cell as a number, a pair of bounds or `GAP`; by row if the layout is dense."""

    def shown(lo, hi, mask):
        if isinstance(mask, list):
            return list(map(shown, lo, hi, mask, strict=True))
        return GAP if not mask else lo if lo == hi else (lo, hi)

    return shown(*(data[name].values.tolist() for name in ("lo", "hi", "mask")))
