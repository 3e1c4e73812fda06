"""Normalization of the many spellings of one mathematical answer, and extraction of its unit."""

import re

from evoproc.procedure.answers import latex

_TEXT_COMMAND = r"\\(?:text(?:rm|bf|it|normal)?|mathrm|mbox)\s*"
_SYMBOLS = str.maketrans(
    dict.fromkeys("−–", "-")
    | dict.fromkeys("×·⋅", "*")
    | {"÷": "/", "~": " ", "≤": "<=", "≥": ">=", "≠": r"\ne ", "±": r"\pm ", "≈": r"\approx "}
    | {"π": r"\pi ", "√": r"\sqrt ", "∞": r"\infty ", "∪": r"\cup ", "∈": r"\in "}
    | {"∅": r"\emptyset ", "ℝ": r"\mathbb{R}", "θ": r"\theta ", "α": r"\alpha ", "β": r"\beta "}
    | {"½": r"\frac{1}{2}", "⅓": r"\frac{1}{3}", "⅔": r"\frac{2}{3}"}
    | {"¼": r"\frac{1}{4}", "¾": r"\frac{3}{4}"}
)
_END = r"(?![A-Za-z])"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\d)(?:\{,\}|,\\!\s*|\\,)(?=\d{3}(?!\d))", ""),  # a thousands separator
        (r"\\\\", "\n"),  # the end of a matrix row
        (rf"\\(?:left|right|[bB]igg?[lr]?|displaystyle|q?quad){_END}|\\[,;:! ()\[\]]", " "),
        (r"(?<!\\)\$(?=.*\$)|(?<=[^\\\s])\$(?![\d.])", ""),  # delimiters, but not a currency sign
        (r"\\(?=[$%])", ""),
        (r"(?<=[\w)}])\s?\*\*\s?(?=[-\w({\\])", "^"),
        (r"\*\*|(?<!\.)\.\s*$", ""),
        (rf"\\[dtc](?=(?:frac|binom){_END})", r"\\"),
        (rf"\\(?:cdot|times){_END}", "*"),
        (r"(?<=\d) ?x ?(?=10\^)", "*"),
        (rf"\\div{_END}", "/"),
        (rf"\\le(?:q|qslant)?{_END}", "<="),
        (rf"\\ge(?:q|qslant)?{_END}", ">="),
        (rf"\\lt{_END}", "<"),
        (rf"\\gt{_END}", ">"),
        (rf"\\neq{_END}| != ", r"\\ne "),
        (rf"\\[lr]?vert{_END}", "|"),
        (rf"\\var(?=(?:epsilon|phi|theta){_END})", r"\\"),
        (rf"\\varnothing{_END}", r"\\emptyset "),
        (r"(?<![\\A-Za-z])(?:oo|inf|[iI]nfinity)\b", r"\\infty "),
        (rf"\^\s*(?:\\circ{_END}|\{{\s*\\circ\s*\}})|\\degree{_END}", "°"),
        (r"\\(?:operatorname|mathit|mathbf|boldsymbol)\{([^{}]*)\}", r" \1 "),
        (rf"{_TEXT_COMMAND}\{{\s*(and|or|e|i)\s*\}}", r" \1 "),
        (r"\{([^{}]+)\\choose([^{}]+)\}", r"\\binom{\1}{\2}"),
        (r"(?<=[)\]])\s*U\s*(?=[(\[])", r"\\cup "),
    )
]
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SCALE = re.compile(rf"(?<=\d)\s*(?:({_TEXT_COMMAND}\{{)\s*)?({'|'.join(_SCALES)})\b", re.I)

_UNIT_ALIASES = {
    alias: symbol
    for line in (
        "m meter metre|cm centimeter centimetre|mm millimeter millimetre|km kilometer kilometre"
        "|in inch inche|ft foot feet|yd yard|mi mile|g gram|kg kilogram|mg milligram|lb pound"
        "|oz ounce|L liter litre|mL ml milliliter millilitre|s sec second|min minute|h hr hour"
        "|° deg degree|rad radian|% percent|$ dollar|€ euro|N newton|J joule|W watt|V volt"
        "|Hz hertz|Pa pascal|K kelvin|mol mole|unit|cent|day|week|month|year|mph|kJ|kW|kPa|eV"
        "|A|C|F"
    ).split("|")
    for symbol, *aliases in [line.split()]
    for alias in (symbol, *aliases)
}
_UNIT_POWERS = {"square": "^2", "sq": "^2", "cubic": "^3"}
# After a number, these words change or qualify its value.
_QUALIFIER = re.compile(
    r"not?|more|less|fewer|least|most|over|under|plus|minus|negative|squared|cubed|factorial|root"
    r"|(?:hal(?:f|ve)|third|quarter|dozen|hundred|thousand|\w+illion|ten|(?!mon)\w{3,}th)s?|pi"
)
_POWER = r"(?:\^\{?-?\d\}?)?"
_MARKED_UNIT = re.compile(rf"(?:(?:°|%|{_TEXT_COMMAND}\{{[^{{}}]*\}}{_POWER})[\s/*]*)+$|°\s*[CF]$")
_BARE_UNIT = re.compile(
    rf"(?:(?<=[\d}})])\s+|(?<=\d)(?=cm|km|kg)|(?<=\\pi)\s+)((?:[A-Za-z]++{_POWER}[ /]?){{1,3}})$"
)
_TRIGONOMETRIC_FUNCTION = re.compile("sin|cos|tan|cot|sec|csc")


def normalize_notation(text: str) -> str:
    """Return `text` with one spelling for each operator, and without spacing commands."""
    text = latex.expand_superscripts(latex.strip_wrappers(text)).translate(_SYMBOLS)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = _SCALE.sub(lambda m: f"*10^{{{_SCALES[m[2].lower()]}}}{m[1] or ''}", text)
    return re.sub(rf"{_TEXT_COMMAND}\{{\s*\}}", "", text).strip()


def compact_notation(source: str) -> str:
    r"""Return the normalized `source` without `\text` commands and insignificant spaces."""
    source = re.sub(rf"{_TEXT_COMMAND}\{{([^{{}}]*)\}}", r"\1", source)
    source = re.sub(r"(?<=[_^])\{(\w)\}(?!\d)", r"\1", source)
    source = re.sub(r"(?<=\d), +(?=\d{3})", ";", source)  # a list, unlike 1,200
    return re.sub(r"(?<!\d) +| +(?![\d ])|(?<=[a-z])\.$", "", source)


def split_unit(source: str) -> tuple[str, str | None]:
    """Return the normalized `source` without its unit, and that unit's symbol if it has one.

    A trailing letter is a variable. It is a unit only inside a text command.
    """
    if currency := re.fullmatch(r"(-?)\s*([$€£])(.+)", source):
        return currency[1] + currency[3], currency[2]
    is_marked = bool(match := _MARKED_UNIT.search(source))
    match = match or _BARE_UNIT.search(source)
    if not match or not match.start():
        return source, None
    quantity = source[: match.start()]
    unit = _parse_unit(match[0], is_marked)
    is_argument = unit == "°" and _TRIGONOMETRIC_FUNCTION.search(quantity)
    return (source, None) if unit is None or is_argument else (quantity.strip(), unit)


def _parse_unit(text: str, is_marked: bool) -> str | None:
    """Return the canonical spelling of the unit in `text`, or None if `text` is no unit."""
    text = re.sub(rf"{_TEXT_COMMAND}|[{{}}.*]", "", text).replace(" per ", "/")
    parts = re.findall(r"[A-Za-z]+|\^-?\d|\S", text)
    if len(parts) > 6 or (not is_marked and "/" not in parts and len(parts[0]) == 1):
        return None
    symbols, power = [], ""
    for part in parts:
        word = part.lower() if len(part) > 3 else part
        singular = word.removesuffix("s") if len(word) > 2 else word
        if word in _UNIT_POWERS:
            power = _UNIT_POWERS[word]
        elif part == "/" or (part[0] == "^" and len(part) > 1):
            symbols.append(part)
        elif singular in _UNIT_ALIASES:
            symbols += [_UNIT_ALIASES[singular], power]
            power = ""
        elif _QUALIFIER.fullmatch(word.lower()) or len(word) == 1:
            return None
        elif is_marked or (len(word) > 3 and word.endswith("s")):  # as in "5 apples"
            symbols.append(singular)
        else:
            return None
    return "".join(symbols) or None
