import pytest

from evoproc.procedure.extraction import read_boolean, read_choice, read_number

QUESTION = "Which is a rock?\nA. wax\nB. ice\nC. granite\nD. not any of these"


@pytest.mark.parametrize(
    ("labels", "reply", "expected"),
    [
        (["toxic", "safe"], "Answer: non-toxic", None),
        (["toxic", "safe"], "It may look toxic.\nAnswer: non-toxic", None),
        (["toxic", "safe"], "Answer: toxic\nWait.\nAnswer: not toxic", None),
        (["toxic", "safe"], "There is no toxic content.", None),
        (["toxic", "safe"], "Toxic: no", None),
        (["toxic", "safe"], "It is far from safe.", None),
        (["toxic", "safe"], "Answer: toxic, with no excuse", "toxic"),
        (["spam", "ham"], "The message is spam-free.", None),
        (["spam", "not spam"], "no spam", "not spam"),
        (["entailment", "not_entailment"], "non-entailment", "not_entailment"),
        (["toxic", "non-toxic"], "Answer: not toxic", "non-toxic"),
        (["yes", "no", "maybe"], "Answer: no", "no"),
        (["card_not_working", "pin_blocked"], "Answer: card not working", "card_not_working"),
    ],
)
def test_negated_label_is_never_the_answer(labels, reply, expected):
    assert read_choice(reply, labels) == expected


@pytest.mark.parametrize(
    "reply",
    [
        "(B) melts, so it cannot be that. The hard grey one fits.",
        "B. ice melts. So it cannot be that.",
        "Consider (B). That is wrong.",
        "B is wrong",
        "**B** does not fit. The hard grey one does.",
        "At first (B) looked good.\nBut the answer is not B.",
    ],
)
def test_rejected_option_is_not_the_answer(reply):
    assert read_choice(reply, list("ABCD"), QUESTION) is None


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("D. not any of these", "D"),
        ("Answer: not any of these", "D"),
        ("C. granite, because it does not melt.", "C"),
        ("(C) granite. It does not melt.", "C"),
        ("It is (C). Wax is wrong.", "C"),
    ],
)
def test_negation_of_something_else_keeps_the_option(reply, expected):
    assert read_choice(reply, list("ABCD"), QUESTION) == expected


def test_negated_number_is_not_the_answer():
    assert read_number("Answer: 5\nNo, the answer is not 5.") is None


@pytest.mark.parametrize("reply", ["True at first.\nAnswer: not true", "True and False gives 0"])
def test_negated_or_quoted_truth_value_is_not_the_answer(reply):
    assert read_boolean(reply) is None
