"""The bound and floating-point addition in exact fractions, sharing no code with the product."""

import functools
import itertools
from fractions import Fraction

TWO = Fraction(2)
SMALLEST_NORMAL_FLOAT32 = TWO**-126
# Precision, and the exponents of the smallest normal number and of the largest number.
FORMATS = {
    "float16": (11, -14, 15),
    "bfloat16": (8, -126, 127),
    "float32": (24, -126, 127),
    "float64": (53, -1022, 1023),
}


def ufp(x):
    power = TWO ** (x.numerator.bit_length() - x.denominator.bit_length())
    return power if power <= x else power / 2


def largest(dtype):
    precision, _, top = FORMATS[dtype]
    return (2 - TWO ** (1 - precision)) * TWO**top


def nearest(x, dtype):
    """Round to nearest, ties to even, with gradual underflow and no overflow."""
    precision, bottom, _ = FORMATS[dtype]
    spacing = max(ufp(abs(x)) if x else 0, TWO**bottom) * TWO ** (1 - precision)
    return round(x / spacing) * spacing


def formula(terms, dtype):
    """B, for non-zero terms."""
    n, unit = len(terms), TWO ** -FORMATS[dtype][0]
    quantum = min(Fraction(x.numerator & -x.numerator, x.denominator) for x in terms)
    flushes = dtype == "float32" and quantum < SMALLEST_NORMAL_FLOAT32
    flush = (2 * n - 1) * SMALLEST_NORMAL_FLOAT32 if flushes else 0
    if n == 1 or (not flushes and reach(terms) < quantum / unit):
        return flush
    first = (n - 1) * unit * sum(map(abs, terms)) + flush
    if (n - 2) * unit >= 2:
        return first
    g = ufp(reach(terms))
    while reach(terms) + flush + (n - 2) * unit * g > 2 * g:
        g *= 2
    before_last = (n - 2) * unit * g + flush
    size = abs(sum(terms)) + before_last
    return min(first, before_last + (unit * ufp(size) if size else 0))


def reach(terms):
    return max(sum(x for x in terms if x > 0), -sum(x for x in terms if x < 0))


def every_result(terms, dtype):
    """What every order and bracketing gives. For float32, each add may flush subnormals or not.

    A term that is no number of the dtype is a product: it is rounded, or fused into an addition.
    """

    def kept(x):
        return {x, 0} if dtype == "float32" and abs(x) < SMALLEST_NORMAL_FLOAT32 else {x}

    @functools.cache
    def results(members):
        if len(members) == 1:
            return kept(nearest(terms[members[0]], dtype))
        found = set()
        for size in range(1, len(members) // 2 + 1):
            for left in itertools.combinations(members, size):
                right = tuple(member for member in members if member not in left)
                pairs = list(itertools.product(results(left), results(right)))
                for alone, others in ((left, right), (right, left)):
                    if len(alone) == 1:
                        pairs += [(terms[alone[0]], total) for total in results(others)]
                for a, b in pairs:
                    found |= kept(nearest(Fraction(a + b), dtype))
        return found

    return results(tuple(range(len(terms))))


def every_mean(weights, values, count, dtype):
    """What dividing first or last gives, by the count or by its reciprocal, in every order."""

    def fl(x):
        return nearest(Fraction(x), dtype)

    pairs = list(zip(weights, values, strict=True))
    sums, found = every_result([w * x for w, x in pairs], dtype), set()
    for scale in {Fraction(1, count), 1 / fl(count), fl(Fraction(1, count)), fl(1 / fl(count))}:
        found |= {fl(total * scale) for total in sums}
        found |= every_result([fl(w * x) * scale for w, x in pairs], dtype)
        if set(weights) != {1}:
            found |= every_result([fl(w * scale) * x for w, x in pairs], dtype)
            found |= every_result([w * fl(x * scale) for w, x in pairs], dtype)
    return found


def draw_terms(random, dtype, count):
    """Terms that tie, cancel, sit at the edge of a binade, underflow or come near overflow."""
    precision, bottom, top = FORMATS[dtype]
    exponent = random.choice([0, 0, 0, bottom + 2, bottom + precision, top - 2, top])
    signs = random.choice([[1], [1, -1]])
    terms = []
    while len(terms) < count:
        last_place = TWO ** (1 - precision)
        significand = 1 + last_place * random.choice(
            [0, 1, 2 ** (precision - 1) - 1, random.getrandbits(precision - 1)]
        )
        below = random.choice([0, 0, 1, precision - 1, precision, random.randrange(3 * precision)])
        term = nearest(random.choice(signs) * significand * TWO ** (exponent - below), dtype)
        terms += [term] if term else []
    return terms
