"""Finding where a reply states its answer."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from evoproc.procedure.answers import latex

STATEMENT_CHARS = 300  # the length of the text after a cue that is searched
_THINKING_TAGS = (("<think>", "</think>"), ("<thinking>", "</thinking>"), ("[THINK]", "[/THINK]"))
_CUE = re.compile(
    r"""
    (?= [\\<\#af答] | ^ )  # the first character of each cue, for speed
    (?:
      (?P<box> \\(?:boxed|fbox)\s?\{ )
    | (?P<tag> <answer> )
    | (?<!\#)\#{4} (?! \# | [ \t]{0,8} (?: step | \d{1,3}\.[ \t]{1,8}[*_]{0,3}[a-z] ) )  # no title
    | \banswer [*_"'\ \t]{0,4} [:=]
    | (?<!\bthis\ )(?<!\bif\ the\ ) \banswer (?:\ to\ [^.:\n]{1,40}?)?
          \ (?: is | would\ be | will\ be | should\ be )\b :?
    | (?: \bfinal\ answer | ^[\#*_\ ]{1,8}answer )\b [*_\ \t]{0,4} (?=\n)
    | 答案[是为：:]
    | (?-i: ^A: )
    )
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_NEW_QUESTION = re.compile(r"^[*#_ ]{0,6}(?:Question|Q|Problem)[*_]{0,2}:", re.MULTILINE)
_DECORATION = re.compile(r"(?:[\s:]|\*\*|\\\[|\$\$)*+")
# A full stop after an initial or a short title, as in "St. Louis", ends no sentence.
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:St|Dr|Mr|Ms|Mt|Jr|vs)\.)(?<!\bMrs\.)\s(?=[A-Z])"
)
_MAX_WORDS_WITHOUT_CUE = 5
_MAX_TEXT_ANSWER_CHARS = 10_000


@dataclass(frozen=True)
class Statement:
    text: str
    is_boxed: bool = False  # then the text is the answer and nothing else


def strip_thinking(text: str) -> str:
    """Return `text` without thinking blocks. A chat template may supply the opening tag."""
    for opening, closing in _THINKING_TAGS:
        text = text.rpartition(closing)[2].partition(opening)[0]
    return text.replace("\r\n", "\n").strip()


def trim_reply(text: str) -> str:
    """Return `text` without thinking, and without a new question that follows its answer."""
    text = strip_thinking(text)
    question = _NEW_QUESTION.search(text)
    has_answered_before = question and _CUE.search(text, 0, question.start())
    return text[: question.start()].rstrip() if question and has_answered_before else text


def find_statements(text: str, max_chars: int = STATEMENT_CHARS) -> Iterator[Statement]:
    """Yield up to `max_chars` of what follows each cue such as "Answer:", the last cue first."""
    for cue in reversed(list(_CUE.finditer(text))):
        rest = text[cue.end() : cue.end() + (STATEMENT_CHARS if cue["box"] else max_chars)]
        if cue["box"]:
            if (content := latex.extract_group(rest)) is not None:
                yield Statement(content, is_boxed=True)
            continue
        if cue["tag"]:
            rest = re.split("</answer>", rest, maxsplit=1, flags=re.IGNORECASE)[0]
        yield Statement(_DECORATION.sub("", rest, count=1).partition("\n")[0])


def is_last_statement_negated(text: str) -> bool:
    """Return whether the last cue says what the answer is not, as in "the answer is not 5"."""
    statement = next(find_statements(text), None)
    return bool(statement and re.match(r"\W*not\b", statement.text, re.IGNORECASE))


def split_at_cues(text: str) -> Iterator[str]:
    """Yield the text between each cue and the next one, the last cue first."""
    end = len(text)
    for cue in reversed(list(_CUE.finditer(text))):
        section = text[cue.end() : end].partition("</answer>")[0]
        yield _DECORATION.sub("", section, count=1)
        end = cue.start()


def read_last_statement[T](text: str, parse: Callable[[str], T | None]) -> T | None:
    """Return the result of `parse` on the last statement of `text` for which it is not None."""
    values = (parse(statement.text) for statement in find_statements(text))
    return next((value for value in values if value is not None), None)


def split_sentences(text: str) -> list[str]:
    return [sentence for sentence in re.split(r"(?<=[.!?])\s|[\n。]", text) if sentence.strip()]


def get_last_line(text: str) -> str:
    return text.rpartition("\n")[2][-STATEMENT_CHARS:]


def read_text_answer(text: str) -> str | None:
    """Return the stated answer in `text`, or all of `text` if it has only a few words."""
    text = trim_reply(text)
    for statement in find_statements(text, _MAX_TEXT_ANSWER_CHARS):
        answer_text = (
            statement.text if statement.is_boxed else _SENTENCE_END.split(statement.text)[0]
        )
        if answer := _strip_markup(answer_text):
            return answer
    if _CUE.search(text) or not 0 < len(text.split()) <= _MAX_WORDS_WITHOUT_CUE:
        return None
    heading = re.match(r"[*_]{0,2}[A-Z][a-z]{2,20}[*_]{0,2}:[*_]{0,2}\s+(?=\S)", text)
    return text[heading.end() :] if heading else text  # as in "Sentiment: positive"


def _strip_markup(text: str) -> str:
    return latex.strip_wrappers(text.strip("*_ \t").removesuffix(".").strip("*_"))
