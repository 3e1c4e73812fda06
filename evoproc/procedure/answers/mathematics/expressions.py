"""Evaluation of one scalar expression. Variables take their values from fixed sample points."""

import re
from collections.abc import Hashable
from fractions import Fraction
from functools import lru_cache

from evoproc.common.seeds import derive_seed
from evoproc.procedure.answers.mathematics import values
from evoproc.procedure.answers.mathematics.values import Value

_MAX_DEPTH = 40
_MAX_FUNCTION_CALLS = 40
_POINT_COUNT = 6
_DENOMINATOR = 1_000_003  # a prime, so that no sample value is a simple fraction
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi rho sigma tau phi chi psi"
    " omega Gamma Delta Theta Lambda Sigma Phi Psi Omega ell hbar"
).split()
_FUNCTION_NAMES = (*values.FUNCTIONS, "log", "abs", "factorial")
_NAMES = sorted((*_FUNCTION_NAMES, *_GREEK, "sqrt", "pi"), key=len, reverse=True)
_TOKEN = re.compile(
    r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,4}(?!\d))?"
    rf"|\\?(?:{'|'.join(name for name in _NAMES if len(name) > 2 or name in ('ln', 'pi'))})"
    r"|\\[A-Za-z]+|\S"
)
VARIABLE = re.compile(rf"(?:[A-Za-z]|\\?(?:{'|'.join(_GREEK)}))(?:_(?:\w|\{{[^{{}}]+\}}))?'*")
_CLOSING = {"(": ")", "{": "}", "[": "]", "|": "|", "lfloor": "rfloor", "lceil": "rceil"}
_UNKNOWN_FUNCTIONS = frozenset("fgFG")  # before a parenthesis, any other letter is a factor


def compute_key(source: str) -> Hashable:
    """Return a key that is equal for expressions with the same value at every sample point.

    Raises `ValueError` if `source` is no expression, and `ArithmeticError` if it has no value.
    """
    keys = [
        None if value is None else values.get_key(value) for value in _evaluate_at_points(source)
    ]
    return keys[0] if len(set(keys)) == 1 else ("function", *keys)


def compute_relation_key(left: str, right: str, is_ordered: bool) -> Hashable:
    """Return the key of `left - right` up to a constant factor, a positive one if `is_ordered`."""
    differences = _evaluate_at_points(f"({left})-({right})")
    if len(differences) == 1:
        raise ValueError("the relation has no variable")
    scale = abs(differences[0]) if is_ordered else differences[0]
    return tuple(
        None if value is None else values.get_key(values.divide_values(value, scale))
        for value in differences
    )


def _evaluate_at_points(source: str) -> list[Value]:
    """Return the value at each sample point, or None at a later point where it has none."""
    tokens = [
        token[1:] if token[1:2].isalpha() and token[0] == "\\" else token
        for token in _TOKEN.findall(source)
    ]
    if sum(token in (*_FUNCTION_NAMES, "binom", "!") for token in tokens) > _MAX_FUNCTION_CALLS:
        raise OverflowError(f"the expression has more than {_MAX_FUNCTION_CALLS} function calls")
    parser = _Parser(tokens, 0)
    results = [parser.parse_all()]
    for point in range(1, _POINT_COUNT if parser.has_variables else 1):
        try:
            results.append(_Parser(tokens, point).parse_all())
        except ArithmeticError:
            results.append(None)
    return results


@lru_cache(maxsize=1024)
def _get_sample_value(name: str, point: int) -> Fraction:
    """Points 0 to 3 are small and large, with each sign. At 4 and 5 the variables' signs differ."""
    offset = 100 if point in (2, 3) else 1
    fraction = Fraction(derive_seed("variable", name, point // 2) % _DENOMINATOR, _DENOMINATOR)
    is_negative = point % 2 if point < 4 else sum(map(ord, name)) >> (point - 4) & 1
    return (offset + offset * fraction / 2) * (-1 if is_negative else 1)


class _Parser:
    """A recursive-descent evaluator of `tokens` at the sample point with the index `point`."""

    def __init__(self, tokens: list[str], point: int) -> None:
        self.has_variables = False
        self._tokens = tokens[::-1]  # the next token is the last element
        self._point = point
        self._depth = 0
        self._closing = ""  # the token that ends the innermost group

    def parse_all(self) -> Value:
        value = self._parse_sum()
        if self._tokens:
            raise ValueError(f"unexpected token {self._peek_token()!r}")
        return value

    def _peek_token(self) -> str:
        return self._tokens[-1] if self._tokens else ""

    def _pop_token(self) -> str:
        if not self._tokens:
            raise ValueError("unexpected end of the expression")
        return self._tokens.pop()

    def _accept_token(self, token: str) -> bool:
        return self._peek_token() == token and bool(self._tokens.pop())

    def _is_at_factor(self) -> bool:
        """Return whether the next token starts a factor of an implicit product."""
        token = self._peek_token()
        if token[:1].isdigit() or token[:1] == ".":
            raise ValueError(f"the number {token!r} follows another operand")
        return token not in ("", "+", "-", "*", "/", self._closing)

    def _parse_sum(self) -> Value:
        value = self._parse_product()
        while self._peek_token() in ("+", "-"):
            value = values.add_values(value, self._parse_product())  # which reads the sign
        return value

    def _parse_product(self) -> Value:
        value = self._parse_signed()
        while True:
            if self._accept_token("/"):
                value = values.divide_values(value, self._parse_signed())
            elif self._accept_token("*") or self._is_at_factor():
                value = values.multiply_values(value, self._parse_signed())
            else:
                return value

    def _parse_signed(self) -> Value:
        is_negative = False
        while self._peek_token() in ("+", "-"):
            is_negative ^= self._pop_token() == "-"
        self._enter_level()
        value = self._parse_atom()
        if self._accept_token("!"):
            value = values.compute_factorial(value)
        if self._accept_token("°"):
            value = values.multiply_values(value / 180, values.get_constant("pi"))
        if self._accept_token("^"):
            value = values.compute_power(value, self._parse_signed())
        self._depth -= 1
        return -value if is_negative else value

    def _enter_level(self) -> None:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise OverflowError(f"the expression is nested deeper than {_MAX_DEPTH} levels")

    def _parse_atom(self) -> Value:
        token = self._pop_token()
        if token in _CLOSING:
            return self._parse_group(token)
        if token[0].isdigit() or token[0] == ".":
            return values.normalize_value(Fraction(token))
        if token == "frac":
            return values.divide_values(self._parse_argument(), self._parse_argument())
        if token == "binom":
            return values.compute_binomial(self._parse_argument(), self._parse_argument())
        if token == "sqrt":
            degree = self._parse_group("[") if self._accept_token("[") else Fraction(2)
            return values.compute_root(self._parse_argument(splits_digits=False), degree)
        if token in _FUNCTION_NAMES:
            return self._parse_function(token)
        if token in ("pi", "e", "i") and self._peek_token() != "_":
            return values.get_constant(token)
        if token in _GREEK or (len(token) == 1 and token.isascii() and token.isalpha()):
            return self._parse_variable(token)
        raise ValueError(f"unexpected token {token!r}")

    def _parse_group(self, opening: str) -> Value:
        enclosing, self._closing = self._closing, _CLOSING[opening]
        value = self._parse_sum()
        if self._pop_token() != self._closing:
            raise ValueError(f"{opening!r} is not closed")
        self._closing = enclosing
        if opening == "|":
            return values.normalize_value(abs(value))
        if opening == "lfloor":
            return values.compute_floor(value)
        return -values.compute_floor(-value) if opening == "lceil" else value

    def _parse_argument(self, splits_digits: bool = True) -> Value:
        r"""Parse a command's argument. With `splits_digits`, `\frac34` has two arguments."""
        digits = self._peek_token()
        if splits_digits and digits.isdigit() and len(digits) > 1:
            self._tokens[-1:] = [digits[1:], digits[0]]
        self._enter_level()
        value = self._parse_atom()
        self._depth -= 1
        return value

    def _parse_function(self, name: str) -> Value:
        base = self._parse_argument(False) if name == "log" and self._accept_token("_") else None
        exponent = self._parse_argument() if self._accept_token("^") else Fraction(1)
        if exponent == -1:
            name, exponent = f"arc{name}", Fraction(1)
        if name not in _FUNCTION_NAMES:
            raise ValueError(f"unknown function {name!r}")
        if self._accept_token("("):
            argument = self._parse_group("(")
        else:  # as in \sin 2x \cos x
            is_braced, argument = self._peek_token() == "{", self._parse_signed()
            while not is_braced and self._is_at_factor() and self._is_in_argument():
                argument = values.multiply_values(argument, self._parse_signed())
        return values.compute_power(self._apply_function(name, argument, base), exponent)

    def _is_in_argument(self) -> bool:
        return self._peek_token() not in (*_FUNCTION_NAMES, "(")

    def _apply_function(self, name: str, argument: Value, base: Value | None) -> Value:
        if name == "abs":
            return values.normalize_value(abs(argument))
        if name == "factorial":
            return values.compute_factorial(argument)
        if name != "log":
            return values.apply_function(name, argument)
        divisor = values.apply_function("ln", Fraction(10) if base is None else base)
        return values.divide_values(values.apply_function("ln", argument), divisor)

    def _parse_variable(self, name: str) -> Value:
        self.has_variables = True
        if self._accept_token("_"):
            subscript = [self._pop_token()]
            while subscript[0] == "{" and subscript[-1] != "}":
                subscript.append(self._pop_token())
            name += "_" + "".join(subscript).strip("{}")
        while self._accept_token("'"):
            name += "'"
        if name[0] in _UNKNOWN_FUNCTIONS and name not in _GREEK and self._accept_token("("):
            name += f"({values.to_label(self._parse_group('('))})"
        return _get_sample_value(name, self._point)
