"""The pairs are model-written and model-labelled."""

import random
import re
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evoproc.common.notices import collect_notices
from evoproc.procedure.answers.equivalence import are_equivalent
from evoproc.procedure.extraction import read_number, read_text_answer
from evoproc.procedure.voting import canonicalize_answer, compute_vote_margin, find_majority
from evoproc.tasks.grading.graders import GRADERS, score_structure
from evoproc.tasks.grading.scorers import SCORERS


def parse_pairs(table):
    return [tuple(line.strip().split("  ~  ")) for line in table.strip().splitlines()]


EQUAL = parse_pairs(r"""
    3e8  ~  3 \times 10^{8}
    x^2+1  ~  x**2+1
    \frac{\pi}{2}  ~  pi/2
    (-\infty, 4)  ~  x<4
    5\text{ cm}  ~  5
    5\text{ cm}  ~  5 centimeters
    5\,\mathrm{m}  ~  5 m
    12\text{ cm}^2  ~  12 square centimeters
    9.8\text{ m/s}^2  ~  9.8
    36\pi \text{ cubic inches}  ~  36\pi
    \$1,\!250.50  ~  1250.5
    10{,}000  ~  10,000
    2.5\text{ million}  ~  2500000
    90^\circ  ~  90 degrees
    25\%  ~  25
    25\%  ~  \frac14
    \dfrac{14}{3}  ~  4\frac{2}{3}
    -\frac{3}{2}  ~  -1 1/2
    0.1\overline{6}  ~  \frac16
    \frac{1}{3}  ~  0.3333333333333333
    0.3  ~  0.30000000000000004
    \frac{\sqrt{3}}{3}  ~  \frac{1}{\sqrt3}
    2\sqrt{2}  ~  sqrt(8)
    \sqrt[3]{-8}  ~  -2
    \sqrt{3+2\sqrt2}  ~  1+√2
    6-5i  ~  -5i + 6
    e^{i\pi}  ~  -1
    \frac{1}{1+i}  ~  \frac12 - \frac{i}{2}
    \binom{5}{2}  ~  10
    \binom{n}{2}  ~  \frac{n(n-1)}{2}
    5!  ~  120
    \frac{n!}{(n-1)!}  ~  n
    2^{2005}  ~  2 \cdot 4^{1002}
    \log_2 8  ~  3
    2\ln 3  ~  \ln(9)
    \sin 30^\circ  ~  0.5
    \sin 2x  ~  2\sin x\cos x
    \sin^2\theta  ~  1-\cos^2(\theta)
    \cot x  ~  \frac{\cos x}{\sin x}
    \tan^{-1} 1  ~  \frac\pi4
    \sin\pi  ~  0
    \lfloor 7/2 \rfloor  ~  3
    |x-1|  ~  \left|1-x\right|
    (a+5)(b+2)  ~  ab+2a+5b+10
    \frac{1}{2}mv^2  ~  0.5 m v²
    a_{1}+a_2  ~  a_2+a_1
    a \cdot b  ~  ab
    x=5  ~  5
    x = \frac{6}{4} = 1.5  ~  \frac32
    \sqrt2 \approx 1.414  ~  \sqrt{2}
    y = 2x + 3  ~  2x - y + 3 = 0
    5x - 7y + 11z + 4 = 0  ~  -5x+7y-11z=4
    f(x) = x^2  ~  x^2
    x \in [-2,7]  ~  -2 \le x \le 7
    [2, \infty)  ~  x \geq 2
    (-\infty,1)\cup(2,\infty)  ~  x>2 \text{ or } x<1
    \mathbb{R}  ~  (-\infty, \infty)
    \left( 3, \frac{\pi}{2} \right)  ~  (3, pi/2)
    \{1, 2\}  ~  2, 1
    1 \pm \sqrt{19}  ~  1-\sqrt{19}, 1+\sqrt{19}
    \{1\pm\sqrt{5},-2\}  ~  -2, 1+\sqrt5, 1-\sqrt5
    x=1 \text{ or } x=2  ~  2, 1
    \begin{pmatrix} -1/3 \\ 2 \end{pmatrix}  ~  (-\frac13, 2)
    \begin{pmatrix} 1 & 0 \\ 0 & 1/2 \end{pmatrix}  ~  \begin{bmatrix}1&0\\0&0.5\end{bmatrix}
    52_8  ~  52_{8}
    \text{(C)}  ~  C
    \text{East}  ~  east
    4:30 \text{ p.m.}  ~  4:30 p.m.
""")
DIFFERENT = parse_pairs(r"""
    1.6 \times 10^{-19}  ~  9.1 \times 10^{-31}
    0.0000001  ~  0.0000004
    2h  ~  2d
    2ab  ~  2
    2 ab  ~  2
    2mg  ~  2
    \pi r^2 h  ~  \pi r^2
    \frac{R}{r}  ~  \frac{r}{R}
    10!  ~  10
    n!  ~  n
    5!!  ~  120!
    east  ~  seat
    no  ~  on
    north-east  ~  north-seat
    1011_2  ~  1011_3
    1011_2  ~  1011
    R  ~  r
    2R  ~  2r
    mgh  ~  Mgh
    5\text{ cm}  ~  5\text{ m}
    5\text{ cm}  ~  5\text{ cm}^2
    5\text{ mW}  ~  5\text{ MW}
    5\text{ million}  ~  5
    5\text{ or more}  ~  5
    2 thirds  ~  2
    20^\circ C  ~  20^\circ F
    $5  ~  5%
    10²  ~  102
    2½  ~  21/2
    5'  ~  5"
    0.333...  ~  0.333
    \frac13  ~  0.333333
    \pi  ~  3.14159
    2^{2005}  ~  2^{2005}+1
    10^{90}+\sqrt2  ~  10^{90}+\sqrt3
    1+e^{-2000}  ~  1
    e^{-2000}  ~  0
    x^{50}+1  ~  x^{50}+2
    0.12345678901234567891  ~  0.12345678901234567892
    |x|  ~  x
    |xy|  ~  xy
    |x-20|  ~  20-x
    \sqrt{x^2}  ~  x
    \sin 30^\circ  ~  \sin 30
    f(g(x))  ~  g(f(x))
    \frac{dy}{dx}  ~  \frac{y}{x}
    x=5  ~  y=5
    x=1, y=2  ~  x=2, y=1
    x+y=5  ~  5
    1=2  ~  3=4
    x<4  ~  x \le 4
    x<4  ~  x>4
    x<4  ~  y<4
    x \ne 4  ~  4
    x>2 \text{ or } x<5  ~  x>2 \text{ and } x<5
    (1,2)  ~  (2,1)
    (1,2)  ~  [1,2]
    1, 2  ~  1, 2, 3
    1 2  ~  12
    1, 200  ~  1,200
    abc  ~  aBc
    \pm 2  ~  2
    \infty  ~  -\infty
    \frac{1}{0}  ~  \frac{2}{0}
    \begin{pmatrix}1&2\\3&4\end{pmatrix}  ~  \begin{pmatrix}1&2&3&4\end{pmatrix}
""")


def score_math(prediction, gold):
    return score_structure(prediction, gold, SCORERS["math"])


@pytest.mark.parametrize(("gold", "reply"), EQUAL)
def test_equal_mathematics_is_correct(gold, reply):
    prediction = read_text_answer(f"Answer: {reply}")
    assert (score_math(prediction, gold), score_math(gold, reply)) == (1, 1)


@pytest.mark.parametrize(("gold", "reply"), DIFFERENT)
def test_different_mathematics_is_wrong(gold, reply):
    prediction = read_text_answer(f"Answer: {reply}")
    assert (score_math(prediction, gold), score_math(gold, reply)) == (0, 0)


@pytest.mark.parametrize(("gold", "reply"), EQUAL)
def test_equal_answers_count_as_one_in_a_vote(gold, reply):
    assert compute_vote_margin([gold, reply]) == 2


@pytest.mark.parametrize(("gold", "reply"), DIFFERENT)
def test_different_answers_tie_in_a_vote(gold, reply):
    assert compute_vote_margin([gold, reply]) == 0


def test_different_answers_have_different_canonical_keys():
    assert [pair for pair in DIFFERENT if len(set(map(canonicalize_answer, pair))) == 1] == []


def test_rounded_number_votes_with_its_value():
    assert find_majority([0.5, 1 / 3, 0.33333]) == 1 / 3


@pytest.mark.parametrize(
    ("prediction", "gold"),
    [("10", "10!"), ("102", "10²"), ("5%", "$5"), ("12ba", "12ab"), ("2", "5-3"), ("A", "A*")],
)
def test_different_texts_are_wrong(prediction, gold):
    assert GRADERS["text"].grade(prediction, gold, ()) == 0


@pytest.mark.parametrize(("prediction", "gold"), [("h2o", "H2O"), ("n/a", "N/A"), ('"b".', "B")])
def test_text_ignores_case(prediction, gold):
    assert GRADERS["text"].grade(prediction, gold, ()) == 1


@pytest.mark.parametrize(
    ("prediction", "gold", "score"),
    [
        (3.14158, 3.14159, 0),
        (100.001, 100, 0),
        (2.5001, 2.5, 0),
        (0.33335, 1 / 3, 0),
        (3.1416, 3.14159, 1),
        (0.66666, 2 / 3, 1),
        (1000000.1 - 1000000, 0.1, 1),
    ],
)
def test_number_matches_only_its_rounding_or_float_noise(prediction, gold, score):
    assert GRADERS["number"].grade(prediction, gold, ()) == score


@pytest.mark.parametrize(
    ("reply", "number"),
    [(r"\boxed{5!}", 120), (r"\boxed{2x}", None), (r"\boxed{x \le 4}", None), ("1e-100", 1e-100)],
)
def test_number_is_not_a_fragment_of_a_formula(reply, number):
    assert read_number(reply) == number


@pytest.mark.parametrize(
    "reply", ["9^{9^{9^{9}}}", "99999!", r"\int_0^1 x\,dx", "(" * 99 + "2^2" + ")" * 99]
)
def test_undecided_pair_is_counted(reply):
    with collect_notices() as collector:
        score = score_math(reply, "3")
    assert (score, [notice.kind for notice in collector.notices]) == (0, ["undecided_pairs"])


def test_decided_pair_is_not_counted():
    with collect_notices() as collector:
        score_math(r"\sqrt{2}", "3")
    assert collector.notices == ()


TEMPLATES = r"""
    #.# \times 10^{-#}
    0.000000#
    #.#e-#
    -#@
    #@@ - #
    \pi @^# @
    \frac{#@}{@ + #}
    #\sqrt{#} - #
    #!
    #_#
    (#, -#]
    @ < -#
    @ = #@ + #
    \{#, -#\}
    # - #i
    \sin(#@) + #
    -#\text{ cm}
    #^{#0} + #
""".strip().split("\n    ")


def make_gold(rng):
    letters = rng.sample("abcdhkmnrstxyz", 3)
    gold = re.sub("#", lambda _: str(rng.randint(2, 9)), rng.choice(TEMPLATES))
    return re.sub("@", lambda _: letters.pop(), gold)


def list_perturbations(gold, rng):
    """Yield `gold` with one digit, exponent digit, sign, letter or letter's case changed."""
    for match in re.finditer(r"\\text\{.*?\}|\\[a-z]+|(?<=\d)e-|.", gold):
        token, replacements = match[0], []
        if token.isdigit():
            replacements = [rng.choice([digit for digit in "23456789" if digit != token])]
        elif token in ("+", "-", "e-"):
            replacements = [token.translate(str.maketrans("+-", "-+"))]
        elif token in string.ascii_lowercase:
            replacements = [token.upper(), rng.choice("pquvw")]
        for replacement in replacements:
            yield gold[: match.start()] + replacement + gold[match.end() :]


@pytest.mark.parametrize("seed", range(3))
def test_perturbed_mathematics_is_wrong(seed):
    rng = random.Random(seed)
    golds = [make_gold(rng) for _ in range(60)]
    pairs = [(reply, gold) for gold in golds for reply in list_perturbations(gold, rng)]
    assert len(pairs) > 200
    assert [pair for pair in pairs if score_math(*pair) or are_equivalent(*pair)] == []


@pytest.mark.parametrize("scorer", ["number", "exact", "f1"])
def test_perturbed_number_is_wrong(scorer):
    rng = random.Random(0)
    accepted = []
    for _ in range(200):
        digits = "".join(rng.choices("123456789", k=rng.randint(2, 11)))
        index = rng.randrange(1, len(digits))
        decimal = f"{digits[:index]}.{digits[index:]}"
        gold = rng.choice(["-" + digits, "-" + decimal, f"{decimal}e-{rng.randint(11, 40)}"])
        for reply in list_perturbations(gold, rng):
            if scorer == "number":
                score = GRADERS["number"].grade(f"Answer: {reply}", float(gold), ())
            else:
                score = score_structure(reply, gold, SCORERS[scorer])
            accepted += [(reply, gold)] * bool(score)
    assert accepted == []


@pytest.mark.parametrize("fragment", ["cm", "x!+", r"\text{a}", "(", "1,", "% "])
def test_long_repeat_is_decided_quickly(fragment):
    assert score_math("1" + fragment * (990 // len(fragment)) + "?", "2") == 0


FRAGMENTS = [
    *"0129.,-+*/^_!{}()[]|=<>x ie%$°&²٣",
    *r"\frac \sqrt \sin \log \binom \pm \cup \infty \text{ \{ \}".split(),
    *r"\lfloor \rfloor \approx f(".split(),
]


TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)


@settings(max_examples=300)
@given(TEXTS)
def test_any_text_can_be_scored(text):
    assert score_math(text, r"\sqrt{777}") == 0


@settings(max_examples=100)
@given(TEXTS)
def test_any_text_has_a_canonical_key(text):
    assert canonicalize_answer(text) != canonicalize_answer(r"\sqrt{777}")
