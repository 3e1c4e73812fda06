import json
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoproc.procedure.expressions.arithmetic_correction import correct_arithmetic
from evoproc.procedure.extraction import (
    read_boolean,
    read_choice,
    read_grid,
    read_json,
    read_number,
    read_text_answer,
)


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("The bill comes to $46.00.", 46),
        ("It costs €1,234.50", 1234.5),
        ("The sample ended #### 9\nHere 6*7=42.\n#### 42", 42),
        ("Answer: 3\nNo wait.\nThe answer is 4.", 4),
        ("#### Step 1\nSo she has 31 pears.", 31),
        (r"Hence \[ \boxed{58} \]", 58),
        (r"\boxed{1{,}000\text{ kg}} after 3 days", 1000),
        (r"$\boxed{\frac{3}{4}}$", 0.75),
        (r"\boxed{-\dfrac{1}{2}}", -0.5),
        (r"\boxed{2\frac{1}{2}}", 2.5),
        (r"The change is $\boxed{\$143}$.", 143),
        ("Total: 137", 137),
        ("It is −8 degrees", -8),
        ("Answer: -$8", -8),
        ("Read pages 10-12", 12),
        ("That makes 64!", 64),
        ("It is 35%", 35),
        ("The area is 24 m^2", 24),
        ("The area is 24cm².", 24),
        ("Final Answer: **27** (from 180 in all)", 27),
        ("**Final Answer:**\n\n27 of the 180", 27),
        ("Answer: 6 * 7 = 42", 42),
        ("The answer is 42, since 50 - 42 = 8.", 42),
        ("The answer is 42, as 50 - 42 = 8.", 42),
        (r"\boxed{215}, that is, \boxed{215}", 215),
        ("2.5", 2.5),
        ("He has 53, all told.", 53),
        ("They rolled 1,2,3", 3),
        ("Answer: 2.0107e-06", 2.0107e-06),
        (r"Answer: 3 \times 10^{3}", 3000),
        ("A: -1.8 billion", -1_800_000_000),
        ("<think>Answer: 4? No.</think>Answer: 16", 16),
        ("Answer: 4? No.</think>It is 16", 16),
        ("<think>It is 4", None),
        (r"Put the result inside \boxed{}.", None),
    ],
)
def test_number_is_extracted(reply, number):
    assert read_number(reply) == number


@pytest.mark.parametrize(
    "reply", ["So she earns $18 in 2 days.", "Final answer: In 2 days she earns $18."]
)
def test_new_number_takes_precedence_over_one_from_the_question(reply):
    assert read_number(reply, "She earns $9 a day. How much in 2 days?") == 18


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("Answer:\n\nAnswer: D", "D"),
        *(
            (reply, "C")
            for reply in ("ANSWER: $C$", "**C**", "(C)", "C. rock", r"\boxed{\text{C}}", "c")
        ),
        ("ANSWER: Cannot tell", None),
        ("answer: d", "D"),
        ("The answer is C, since a magnet pulls iron.", "C"),
        ("The answer is a magnet.", None),
        ("A magnet pulls iron.", None),
        ("The answer is A because it is iron.", "A"),
        ("The correct answer is option (B).", "B"),
        ("Answer: B or C", None),
        ("A. ice is cold\nB. steam is hot", None),
        ("<think>Answer: A</think>E", "E"),
        ("Answer: F", None),
    ],
)
def test_option_label_is_extracted(reply, label):
    assert read_choice(reply, list("ABCDE")) == label


@pytest.mark.parametrize(
    ("reply", "label"), [("C", "3"), ("Answer: 3", "3"), ("Answer: 30", None), ("E", None)]
)
def test_numeric_label_is_read_as_a_digit_or_a_letter(reply, label):
    assert read_choice(reply, list("1234")) == label


@pytest.mark.parametrize(
    ("reply", "boolean"),
    [
        ("No, it cannot.", False),
        ("Yes? Hm.\nAnswer: **false**", False),
        ("No one knows", None),
        ("Nothing", None),
    ],
)
def test_boolean_is_extracted(reply, boolean):
    assert read_boolean(reply) is boolean


def test_long_reply_without_a_cue_has_no_text_answer():
    assert read_text_answer("It could be any of several large cities.") is None


@given(
    st.integers(-(10**15), 10**15),
    st.sampled_from(["#### {}", "So ${:,}.", r"\boxed{{{}}}", "Answer: {}.00 kg"]),
)
def test_any_integer_round_trips(number, template):
    assert read_number("First 3 + 4 = 7.\n" + template.format(number)) == number


GRIDS = st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=30), min_size=1, max_size=30)


@given(GRIDS)
def test_any_json_grid_round_trips(grid):
    assert read_grid(f"From [[1]] we get {json.dumps(grid)}.") == grid


@given(GRIDS)
def test_any_space_separated_grid_round_trips(grid):
    assert read_grid("Output:\n" + "\n".join(" ".join(map(str, row)) for row in grid)) == grid


@given(
    st.lists(
        st.sampled_from(
            [*"0159.,-/e{}^ \n$(", r"\boxed{", r"\frac", "Answer:", "####", "x10^", "٣"]
        )
    )
)
def test_text_without_digits_has_no_number(fragments):
    text = "".join(fragments)
    assert read_number(text) is None or re.search(r"\d", text)


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("#### 1. **Count the rows**\n6 rows of 7.\nIn all there are 42.", 42),
        ("The answer is 18. Tell me if this answer is useful for the 2nd part", 18),
        ("Answer: 42\n\nQuestion: Ida has 3 figs and buys 5. How many now?\nAnswer: 8", 42),
        ("Question: How many rows?\nAnswer: 6\nQuestion: And in all?\nAnswer: 42", 42),
        ("<answer>42</answer>\nChecked in 2 ways.", 42),
        ("[THINK]Perhaps the answer is 40.[/THINK]There are 42.", 42),
        ("Answer: 36 000", 36000),
        ("Rs 2,40,000", 240000),
        ("1.2 Million", 1200000),
        ("答案是-8。", -8),
        ("答案是3.6万元。", 36000),
        (r"\boxed{7\sqrt{3}}", pytest.approx(12.12436)),
        (r"\boxed{\frac{\pi}{6}}", pytest.approx(0.523599)),
        (r"So the side is $7\sqrt{3}$.", pytest.approx(12.12436)),
        (r"\boxed{3, 11}", None),
        (r"Answer: $2\sqrt{x}$", None),
        (r"\boxed{2^{6}}", 64),
        (r"\boxed{\frac34}", 0.75),
        (r"\boxed{\frac{3}{-4}}", -0.75),
        (r"\boxed{x = 90^\circ}", 90),
        (r"\boxed{9^{9^{9}}}", None),
    ],
)
def test_number_is_extracted_completely_or_not_at_all(reply, number):
    assert read_number(reply) == number


@pytest.mark.parametrize(
    ("reply", "number"),
    [("Das kostet 7,5 Euro.", 7.5), ("36.000 Euro", 36000), ("1.234,5", 1234.5), ("7.5", 7.5)],
)
def test_decimal_comma_is_parsed(reply, number):
    assert read_number(reply, decimal_comma=True) == number


QUESTION = "Which is hardest?\nA. ash\nB. birch\nC. cedar\nD. deal"


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("Option A fails, as ash is soft. That leaves cedar, so C.", "C"),
        ("It cannot be (B). It must be cedar.", "C"),
        ("f(A) = 3, which gives cedar.", "C"),
        (r"Answer: \textbf{Cedar}", "C"),
        ("It is not cedar.", None),
        ("Ash or cedar.", None),
    ],
)
def test_option_is_selected_by_its_text_unless_negated(reply, label):
    assert read_choice(reply, list("ABCDEFGHIJ"), QUESTION) == label


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        (r"\boxed{\text{spam}}", "spam"),
        ("Verdict: Not spam", "not spam"),
        ("It looks like spam.\nAnswer: not spam, as it is from a friend", "not spam"),
        ("It is spam. On reflection it is not spam.", None),
        ("This isn't spam.", None),
    ],
)
def test_class_name_is_extracted(reply, label):
    assert read_choice(reply, ["spam", "not spam"]) == label


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (r"\boxed{\text{positive}}", "positive"),
        ("Sentiment: positive", "positive"),
        ("It lies on the Seine.\nAnswer: **Paris**.", "Paris"),
        ("### Answer\nParis", "Paris"),
        ("The answer is Paris. It has been so for long.", "Paris"),
        ("Answer: St. Louis", "St. Louis"),
        (r"Answer: $\frac{2}{7}$", r"\frac{2}{7}"),
    ],
)
def test_text_answer_is_extracted_without_markup(reply, answer):
    assert read_text_answer(reply) == answer


READERS = [
    read_number,
    read_boolean,
    read_grid,
    read_text_answer,
    lambda text: read_choice(text, list("ABCD"), QUESTION),
    lambda text: read_choice(text, ["spam", "ham"]),
    lambda text: correct_arithmetic(text, ""),
]
FRAGMENTS = [
    *"1 \n(.*[$=A",
    r"\text_",
    r"\boxed{",
    "Answer: ",
    "1,",
    "1 + ",
    "(A ",
    "a ",
    r"\frac",
    r"\(",
]


@pytest.mark.parametrize("fragment", FRAGMENTS)
def test_long_repetition_takes_linear_time(fragment):
    """A parser with quadratic time would take minutes here."""
    start = time.process_time()
    for read in READERS:
        read("Answer: " + fragment * (30_000 // len(fragment)) + "?")
    assert time.process_time() - start < 20


def test_repeated_label_prefix_causes_no_exponential_backtracking():
    assert read_choice("Answer: " + "\\text_" * 40 + "?", list("ABCD")) is None


@given(st.lists(st.sampled_from([*FRAGMENTS, *"}^/-)0B", r"\sqrt", "spam", "yes", "İ", "ſ"])))
def test_any_text_gives_a_valid_value_or_none(fragments):
    number, boolean, _, _, option, label, _ = (read("".join(fragments)) for read in READERS)
    assert isinstance(number, int | float | None)
    assert boolean in (True, False, None)
    assert option in (*"ABCD", None)
    assert label in ("spam", "ham", None)


@pytest.mark.parametrize("levels", [40, 5_000, 200_000])
def test_json_nested_beyond_the_limit_is_rejected(levels):
    with pytest.raises(ValueError, match="nested deeper"):
        read_json("[" * levels + "1" + "]" * levels)
