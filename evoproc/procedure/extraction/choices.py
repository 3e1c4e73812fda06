"""Reading an option's label, the name of a class, or yes or no from a reply."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from evoproc.procedure.answers import latex
from evoproc.procedure.extraction.statements import (
    STATEMENT_CHARS,
    find_statements,
    get_last_line,
    is_last_statement_negated,
    read_last_statement,
    split_sentences,
    trim_reply,
)

_OPTION_LINE = re.compile(r"^\(?(\w{1,2})[.)] +(\S.*)$", re.MULTILINE)
_BEFORE_LABEL = r"(?:\\text[a-z]{0,4}\b|\\\(|option|choice|letter|[\s*_$(\[{\"'`:])*+"
_DENIAL = re.compile(
    r"\b(?:not|cannot|never|neither|fails?|wrong|incorrect|eliminat\w*|rules? out|ruled out)\b|n't",
    re.IGNORECASE,
)
# These negate a class or an option's text that the same sentence names.
_NEGATION = re.compile(
    r"\b(?:no|non|nor|none|without|hardly|barely|lacks?|lacking|absence|unlikely|zero) +[\w\0]"
    r"|\b(?:free|far|opposite|devoid|instead) (?:of|from)\b|\b(?:anything but|other than)\b"
    r"|\b(?:non|no|un|anti)[-‐‑–]\0|\0[- ](?:free|less)\b|\0\W{1,3}(?:no|false)\W*$"
)
# These reject an option that an earlier clause or sentence names.
_REJECTION = re.compile(
    r"\b(?:(?:cannot|can't|can not) be|(?:is|'s) not|isn't)"
    r" (?:that|it|this|right|correct|the answer)\b"
    r"|\b(?:is|'s|seems) (?:wrong|incorrect|unlikely|eliminated|ruled out)\b"
    r"|\brules? (?:it|that|this) out\b|\b(?:does not|doesn't) (?:fit|work)\b",
    re.IGNORECASE,
)
_NEGATED_LABEL = re.compile(r"(?:not|non|no)[ _-](.+)", re.IGNORECASE)
_BOOLEAN_WORDS = {"yes": True, "true": True, "no": False, "false": False}


def are_option_labels(labels: Sequence[str]) -> bool:
    """Return whether `labels` are option labels such as A to D, and not class names."""
    return all(len(label) == 1 or (len(label) == 2 and label.isdigit()) for label in labels)


def read_choice(text: str, labels: Sequence[str], question: str = "") -> str | None:
    """Return the element of `labels` that `text` selects, by label or by its text in `question`."""
    text = trim_reply(text)
    if not are_option_labels(labels):
        return _read_class(text, labels)
    return _OptionReader(labels, question).read_label(text)


class _OptionReader:
    def __init__(self, labels: Sequence[str], question: str) -> None:
        self._labels_by_spelling = {label.upper(): label for label in labels}
        if all(label.isdigit() for label in labels) and "0" not in labels:
            self._labels_by_spelling |= dict(zip("ABCDEFGHIJ", labels, strict=False))
        longest_first = sorted(self._labels_by_spelling, key=len, reverse=True)
        self._label_pattern = "|".join(map(re.escape, longest_first))
        options = _OPTION_LINE.findall(question)
        self._labels_by_text = {
            text.strip(" ."): label for label, text in options if label in labels
        }

    def read_label(self, text: str) -> str | None:
        if is_last_statement_negated(text) and not self._read_statement(
            next(find_statements(text)).text
        ):
            return None
        if answer := read_last_statement(text, self._read_statement):
            return answer
        sentences = split_sentences(text)
        last_sentence = sentences[-1][-STATEMENT_CHARS:] if sentences else ""
        if not _DENIAL.search(last_sentence) and (
            concluded := self._read_concluding_label(last_sentence)
        ):
            return concluded
        mentioned = re.findall(
            rf"^[^\w\n]{{0,3}}({self._label_pattern})(?:[.):]|[^\w\n]*+$)", text, re.M
        )
        for sentence in sentences:
            mentioned += [] if _DENIAL.search(sentence) else self._find_marked_labels(sentence)
        chosen = {self._labels_by_spelling[label] for label in mentioned}
        if not chosen and (by_text := _find_unique_label(last_sentence, self._labels_by_text)):
            return by_text
        if len(chosen) == 1:
            return None if self._is_rejected(mentioned[0], text) else chosen.pop()
        return (
            self._read_leading_label(get_last_line(text)) if len(get_last_line(text)) < 12 else None
        )

    def _is_rejected(self, label: str, text: str) -> bool:
        """Return whether the words after the last mention of `label` in `text` argue against it."""
        name = re.escape(label)
        marker = rf"(?:^[^\w\n]{{0,3}}|\(|\*\*|[Oo]ption |[Cc]hoice ){name}(?![\w'’])(?! [a-z]+\))"
        start = [match.end() for match in re.finditer(marker, text, re.MULTILINE)][-1:] or [0]
        rest = text[start[0] : start[0] + STATEMENT_CHARS].removeprefix(".").casefold()
        for option_text in self._labels_by_text:  # the option's text may contain a "not"
            rest = rest.replace(option_text.casefold(), " ") if len(option_text) > 3 else rest
        first, *later = split_sentences(rest) or [""]
        claim = re.split(r"\b(?:because|since|as|which)\b", first)[0]
        refers_to_option = bool(
            later and re.match(r"\W*(?:(?:but|so|no),? )?(?:it|that|this)\b", later[0])
        )
        return bool(
            _DENIAL.search(claim)
            or _REJECTION.search(first)
            or (refers_to_option and _REJECTION.search(later[0]))
        )

    def _read_statement(self, statement: str) -> str | None:
        return self._read_leading_label(statement) or _find_unique_label(
            statement, self._labels_by_text
        )

    def _read_leading_label(self, statement: str) -> str | None:
        pattern = rf"{_BEFORE_LABEL}({self._label_pattern})(?![\w'’-]|\.\d)(.*)"
        match = re.match(pattern, statement, re.IGNORECASE)
        if not match:
            return None
        label, rest = match.groups()
        # "a magnet", "A magnet", "I think" and "2 metres" open with a word or a quantity.
        is_ambiguous = label.islower() or label.isdigit() or label in ("A", "I")
        if is_ambiguous and re.match(r" ++(?!(?:because|since|as|is)\b)[^\W\d]", rest):
            return None
        if re.match(rf"\W{{0,3}}(?:or|and|/)\W{{1,3}}(?:{self._label_pattern})\b", rest):
            return None
        if _REJECTION.match(rest.lstrip(")]*: ")):
            return None
        return self._labels_by_spelling.get(label.upper())

    def _read_concluding_label(self, sentence: str) -> str | None:
        """Return the label that ends `sentence`, as in "That leaves cedar, so C."."""
        match = re.search(
            rf"\b(?:[Ss]o|[Hh]ence|[Tt]hus|leaves),? ({self._label_pattern})[.!]?$", sentence
        )
        return self._labels_by_spelling[match[1]] if match and not match[1].isdigit() else None

    def _find_marked_labels(self, sentence: str) -> list[str]:
        """Return labels in `sentence` marked as "(B)", "**B**" or "option B", but not "f(B)"."""
        marker = r"(?<!\w)\(|\*\*|\b[Oo]ption |\b[Cc]hoice "
        return re.findall(
            rf"(?:{marker})({self._label_pattern})(?![\w'’]| [a-z]++[^\w*)]*+[*)])", sentence
        )


@lru_cache(maxsize=16)
def _get_spellings(labels: tuple[str, ...]) -> dict[str, str]:
    """Map each spelling to its label: `not_spam` may be written "no spam" or "non-spam"."""
    spellings = {}
    for label in labels:
        if negated := _NEGATED_LABEL.fullmatch(label.replace("_", " ")):
            for prefix in ("not ", "not-", "no ", "non-", "non ", "non_", "non"):
                spellings[prefix + negated[1]] = label
    spellings |= {label.replace("_", " "): label for label in labels}
    return spellings | {label: label for label in labels}


def _read_class(text: str, labels: Sequence[str]) -> str | None:
    names = _get_spellings(tuple(labels))

    def read_first_clause(statement: str) -> str | None:
        return _find_unique_label(re.split(r"[.,;(] | because ", statement)[0], names)

    for statement in find_statements(text):
        if answer := _find_unique_label(statement.text, names) or read_first_clause(statement.text):
            return answer
        if _DENIAL.search(statement.text) or re.search(r"\bnon?\b", statement.text.casefold()):
            return None  # an earlier mention must not overrule a negation
    sentences = split_sentences(text)
    # With no cue, a reply that starts with one class and ends with another is ambiguous.
    first_and_last = (*sentences[:1], *sentences[-1:])
    found_labels = {_find_unique_label(sentence, names) for sentence in first_and_last} - {None}
    return found_labels.pop() if len(found_labels) == 1 else None


def _find_unique_label(text: str, labels_by_name: Mapping[str, str]) -> str | None:
    """Return the label of the only name in `text`, unless the rest of `text` negates it."""
    names = {name.casefold(): label for name, label in labels_by_name.items() if name}
    if not names:
        return None
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = re.compile(rf"(?<!\w)(?<!\d[.,])(?:{longest_first})(?!\w|[.,]\d)")
    text = latex.strip_wrappers(text[-STATEMENT_CHARS:]).casefold()
    named = {names[name] for name in pattern.findall(text)}
    masked = pattern.sub("\0", text)
    is_denied = _DENIAL.search(masked) or _NEGATION.search(masked)
    return named.pop() if len(named) == 1 and not is_denied else None


def read_boolean(text: str) -> bool | None:
    def read_leading_boolean(statement: str) -> bool | None:
        pattern = (
            r"\W*+(?:text\W*+)?(yes|true|false|no)\b"
            r"(?! and\W+(?:not|yes|no|true|false)\b| or\b|/|(?<=no) +\w)"
        )
        match = re.match(pattern, statement, re.IGNORECASE)
        return _BOOLEAN_WORDS.get(match[1].casefold()) if match else None

    text = trim_reply(text)
    if is_last_statement_negated(text):
        return None
    values = (
        read_last_statement(text, read_leading_boolean),
        read_leading_boolean(get_last_line(text)),
        read_leading_boolean(text[:STATEMENT_CHARS]),
    )
    return next((value for value in values if value is not None), None)
