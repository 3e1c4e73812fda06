"""The numbers in a question's text."""

import re
from dataclasses import dataclass
from fractions import Fraction

_NUMERAL = re.compile(r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,30})(?:\.\d{1,30})?|\.\d{1,30}")
_BOUND_BEFORE = re.compile(r"(?:[A-Za-z/:#-]|\d\.)$")
_BOUND_AFTER = re.compile(
    r"[/:]\d| \d+/\d|(?:st|nd|rd|th|k|K)\b| ?(?:[ap]\.?m\b|[AP]\.?M\b|o'clock|million|thousand)|-\d"
)
_UNITS = "one two three four five six seven eight nine".split()
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen".split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
NUMBER_WORDS = {word: value for value, word in enumerate(_UNITS + _TEENS, 1)} | {
    word: 10 * value for value, word in enumerate(_TENS, 2)
}
# Alone, "one" is seldom a quantity, and "two" is not one in "two-thirds" or "two hundred".
_SPELLED = re.compile(
    rf"\b(?>(?:{'|'.join(_TENS)})(?:[- ](?:{'|'.join(_UNITS)})\b)?"  # twenty, twenty-one
    rf"|{'|'.join(_TEENS + _UNITS[1:])})\b"
    r"(?![- ](?:third|quarter|fourth|fifth|sixth|seventh|eighth|ninth|tenth"
    r"|hundred|thousand|million))",
    re.IGNORECASE | re.ASCII,
)
_PERCENT = ("%", " %", " percent")


@dataclass(frozen=True)
class Quantity:
    text: str
    start: int
    value: Fraction
    is_percent: bool
    is_free: bool  # not a part of a fraction, time, ordinal, range or name

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def find_numeric_quantities(question: str) -> list[Quantity]:
    """Return the quantities that `question` writes in digits."""
    return [_parse_digits(match, question) for match in _NUMERAL.finditer(question)]


def find_all_quantities(question: str) -> list[Quantity]:
    """Return the quantities that `question` writes in digits or words, in order."""
    spelled = [_parse_words(match, question) for match in _SPELLED.finditer(question)]
    return sorted(
        [*find_numeric_quantities(question), *spelled], key=lambda quantity: quantity.start
    )


def _parse_digits(match: re.Match[str], question: str) -> Quantity:
    start, end = match.span()
    before = question[max(0, start - 2) : start]
    is_bound = _BOUND_BEFORE.search(before) or _BOUND_AFTER.match(question, end)
    value = Fraction(match[0].replace(",", ""))
    is_percent = question.startswith(_PERCENT, end)
    return Quantity(match[0], start, value, is_percent, is_free=not is_bound)


def _parse_words(match: re.Match[str], question: str) -> Quantity:
    words = re.split("[- ]", match[0].lower())
    value = Fraction(sum(NUMBER_WORDS[word] for word in words))
    is_percent = question.startswith(_PERCENT, match.end())
    return Quantity(match[0], match.start(), value, is_percent, is_free=False)
