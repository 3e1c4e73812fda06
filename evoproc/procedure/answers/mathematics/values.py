"""Arithmetic on exact fractions, which falls back to 400 digits for irrational results.

An operation whose result would be too large, or would lose an operand to rounding, raises
`OverflowError`. So two values that get the same key are equal.
"""

import math
import threading
from collections.abc import Hashable
from fractions import Fraction
from typing import Any

Value = Any  # a Fraction, or mpmath's real or complex number

MAX_BITS = 40_000  # of a numerator or denominator; 2025! has 19,000
_WORKING_DIGITS = 400
_KEY_DIGITS = 300
_NOISE_BITS = 1100  # a result this much smaller than its operands is rounding noise
_MAX_RATIO_BITS = 660  # between the two operands of an inexact sum
_MAX_CONVERTED_BITS = 800  # of a fraction that enters an inexact operation
_MAX_RECOVERED_TERM = 10**100  # of a fraction that is recognized in an inexact result
_MAX_ARGUMENT_BITS = 14  # of the magnitude of an exponent or of a function's argument
_MIN_ARGUMENT_BITS = -300
_MAX_FACTORIAL = 3000

FUNCTIONS = {
    **{name: name for name in "sin cos tan cot sec csc sinh cosh tanh exp ln".split()},
    **{f"arc{name}": f"a{name}" for name in "sin cos tan cot sec csc".split()},
    **{name: name for name in "asin acos atan".split()},
}  # the name in an answer -> mpmath's

_thread_state = threading.local()


def _get_context() -> Any:
    """Return this thread's mpmath context, since its functions change the precision as they run."""
    if not hasattr(_thread_state, "context"):
        import mpmath

        _thread_state.context = mpmath.MPContext()
        _thread_state.context.dps = _WORKING_DIGITS
    return _thread_state.context


def _count_bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _to_inexact(value: Value) -> Any:
    if not isinstance(value, Fraction):
        return value
    if _count_bits(value) > _MAX_CONVERTED_BITS:
        raise OverflowError("an exact operand has more digits than the working precision")
    return _get_context().mpf(value.numerator) / value.denominator


def _to_fraction(real: Any, digits: int) -> Fraction:
    return Fraction(_get_context().nstr(real, digits))


def normalize_value(value: Value) -> Value:
    """Return `value` without rounding noise, as a `Fraction` if it is a rational number."""
    if isinstance(value, Fraction):
        if _count_bits(value) > MAX_BITS:
            raise OverflowError(f"a number has more than {MAX_BITS} bits")
        return value
    if not value:
        return Fraction(0)
    context = _get_context()
    if not context.isfinite(value) or abs(magnitude := context.mag(value)) > MAX_BITS:
        raise OverflowError(f"a number has more than {MAX_BITS} bits")
    real, imaginary = (
        part if context.mag(part) > magnitude - _NOISE_BITS else 0
        for part in (value.real, value.imag)
    )
    if imaginary:
        return context.mpc(real, imaginary)
    if abs(magnitude) < _MAX_RECOVERED_TERM.bit_length():
        decimal = _to_fraction(real, _WORKING_DIGITS)
        rational = decimal.limit_denominator(_MAX_RECOVERED_TERM)
        if abs(rational - decimal) * 2**_NOISE_BITS < abs(decimal):
            return rational
    return real


def get_key(value: Value) -> Hashable:
    """Return a `Fraction` for a rational `value`, and else its rounded real and imaginary parts."""
    if isinstance(value, Fraction):
        return value
    return complex, _to_fraction(value.real, _KEY_DIGITS), _to_fraction(value.imag, _KEY_DIGITS)


def get_real_value(key: Hashable) -> Fraction | None:
    """Return the real number, perhaps rounded, that `key` stands for, or None if it is none."""
    match key:
        case Fraction():
            return key
        case (tag, Fraction() as real, 0) if tag is complex:
            return real
    return None


def get_constant(name: str) -> Value:
    """Return `pi`, `e` or `i`."""
    return +getattr(_get_context(), "j" if name == "i" else name)


def add_values(left: Value, right: Value) -> Value:
    if (isinstance(left, Fraction) and isinstance(right, Fraction)) or not (left and right):
        return normalize_value(left + right if left and right else left or right)
    context, left, right = _get_context(), _to_inexact(left), _to_inexact(right)
    if abs(context.mag(left) - context.mag(right)) > _MAX_RATIO_BITS:
        raise OverflowError("the smaller term of a sum is below the working precision")
    total = left + right
    is_noise = context.mag(total) < context.mag(left) - _NOISE_BITS
    return Fraction(0) if is_noise else normalize_value(total)


def multiply_values(left: Value, right: Value) -> Value:
    if isinstance(left, Fraction) and isinstance(right, Fraction):
        return normalize_value(left * right)
    return normalize_value(_to_inexact(left) * _to_inexact(right))


def divide_values(left: Value, right: Value) -> Value:
    return multiply_values(left, 1 / right)


def _is_integer(value: Value) -> bool:
    return isinstance(value, Fraction) and value.denominator == 1


def _to_argument(value: Value) -> Any:
    argument = _to_inexact(value)
    if value and not _MIN_ARGUMENT_BITS < _get_context().mag(argument) <= _MAX_ARGUMENT_BITS:
        raise OverflowError("an exponent or a function's argument is out of range")
    return argument


def compute_power(base: Value, exponent: Value) -> Value:
    if isinstance(base, Fraction) and _is_integer(exponent):
        if (_count_bits(base) - 1) * abs(exponent) > MAX_BITS:
            raise OverflowError(f"a power has more than {MAX_BITS} bits")
        return normalize_value(base**exponent.numerator)
    return normalize_value(_get_context().power(_to_inexact(base), _to_argument(exponent)))


def compute_root(radicand: Value, degree: Value) -> Value:
    """Return the principal root, or the real one of a negative `radicand` for an odd `degree`."""
    if _is_integer(degree) and degree % 2 and not radicand.imag and radicand < 0:
        return -compute_power(-radicand, 1 / degree)
    return compute_power(radicand, 1 / degree)


def compute_factorial(value: Value) -> Value:
    if _is_integer(value) and 0 <= value <= _MAX_FACTORIAL:
        return Fraction(math.factorial(value.numerator))
    return normalize_value(_get_context().factorial(_to_argument(value)))


def compute_binomial(total: Value, chosen: Value) -> Value:
    if _is_integer(chosen) and 0 <= chosen <= _MAX_FACTORIAL and isinstance(total, Fraction):
        if _count_bits(total) * chosen > MAX_BITS:
            raise OverflowError(f"a binomial coefficient has more than {MAX_BITS} bits")
        numerator, denominator = total.as_integer_ratio()
        product = math.prod(numerator - index * denominator for index in range(int(chosen)))
        return Fraction(product, denominator ** int(chosen) * math.factorial(int(chosen)))
    return normalize_value(_get_context().binomial(_to_argument(total), _to_argument(chosen)))


def compute_floor(value: Value) -> Value:
    real = get_real_value(get_key(value))
    if real is None:
        raise ValueError("a complex number has no floor")
    return Fraction(math.floor(real))


def apply_function(name: str, value: Value) -> Value:
    """Return the value of the function `name` of `FUNCTIONS` at `value`."""
    context = _get_context()
    argument = _to_inexact(value) if name == "ln" else _to_argument(value)
    result = getattr(context, FUNCTIONS[name])(argument)
    if name not in ("exp", "sinh", "cosh") and result:
        if context.mag(result) < -_NOISE_BITS:  # as for sin(pi)
            return Fraction(0)
        if context.mag(result) > _NOISE_BITS:  # as for tan(pi / 2)
            raise ZeroDivisionError(f"{name} has a pole at its argument")
    return normalize_value(result)


def to_label(value: Value) -> str:
    """Return a text that is equal for equal values, and the same in every process."""
    key = get_key(value)
    parts = key[1:] if isinstance(key, tuple) else (key,)
    return ",".join(f"{term:x}" for part in parts for term in part.as_integer_ratio())
