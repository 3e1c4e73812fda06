"""The sandbox computes what the host's CPython does."""

import contextlib
import io
import json
import os
import random

import pytest

from evoproc.sandbox import Execution, run_script
from evoproc.workflow.modes.python_output import read_output

# For a long run: EVOPROC_EXHAUSTIVE=1 pytest tests/sandbox/test_conformance.py
IS_EXHAUSTIVE = bool(os.environ.get("EVOPROC_EXHAUSTIVE"))

PRELUDE = """\
import collections, datetime, decimal, fractions, heapq, itertools, json, math, re, statistics
a, b, x, xs, text, table = 7, -3, 0.1, [3, 1, 2], 'pear fig Apple', {1: 2}
"""
TEMPLATES = {
    "integer": [
        *("a", "b", "{digit}", "len({list})", "sum({list})", "int({float})", "round({float})"),
        *("({integer} // {integer})", "({integer} % {integer})", "({integer} * {integer})"),
        *("({integer} - 2 ** 64)", "({integer} ^ {integer})", "{list}[{integer} % 4]"),
        *("math.comb({digit} + 40, {digit})", "table.get({integer}, {digit})"),
        *("(lambda n=a: n + {integer})()", "eval('({digit} + 3) * b')", "{text}.count('p')"),
    ],
    "float": [
        *("x", "{digit}.5", "({integer} / {integer})", "({float} * {float})"),
        *("({float} + {integer})", "round({float}, {digit})", "math.sqrt({float})"),
        *("statistics.mean({list})", "float(fractions.Fraction({integer}, {integer}))"),
    ],
    "list": [
        *("xs", "[{integer}, {integer}]", "sorted(set({list}))", "{list}[{digit}::-1]"),
        *("({list} + {list})", "[n * {integer} for n in {list} if n % 2]"),
        *("list(itertools.accumulate({list}))", "heapq.nsmallest(2, {list})"),
        "[p - q for p, q in zip({list}, {list})]",
    ],
    "text": [
        *("text", "str({float})", "format({float}, '.2%')", "format({integer}, '08,d')"),
        *("' '.join(sorted({text}.split()))", "{text}[::-1].title()", "json.dumps({list})"),
        *("re.sub('[aeiou]', '-', {text})", "str(decimal.Decimal({digit}) / 7)"),
        "str(datetime.date(2024, 2, 28) + datetime.timedelta({digit} * 99))",
        "str(collections.Counter({text}).most_common(2))",
    ],
}
STATEMENTS = [
    *("a = {integer} % 1000", "b -= {digit}", "x = {float} % 1000", "text = {text}[:40]"),
    *("xs = {list}[:9]", "alias = xs; alias += [{digit}]", "xs.sort(key=lambda n: -n)"),
    *("table[{digit}] = {integer}", "print({integer}, {float})", "print({list}, {text})"),
    "for n in xs[:3]:\n        if n > {integer}: break\n        a += n\n    else: b += 1",
]


class Grammar:
    """A mapping for `str.format_map` that expands each field to a random expression."""

    def __init__(self, rng, depth):
        self.rng, self.depth = rng, depth

    def __getitem__(self, kind):
        if kind == "digit":
            return self.rng.randrange(10)
        templates = TEMPLATES[kind] if self.depth else TEMPLATES[kind][:1]
        return self.rng.choice(templates).format_map(Grammar(self.rng, self.depth - 1))


def generate_program(seed):
    rng = random.Random(seed)
    statements = (rng.choice(STATEMENTS).format_map(Grammar(rng, 3)) for _ in range(30))
    guarded = (
        f"try:\n    {statement}\nexcept Exception as error: print(type(error).__name__)\n"
        for statement in statements
    )
    return PRELUDE + "".join(guarded) + "print(a, b, x, xs, text, table)"


@pytest.mark.parametrize("seed", range(1000 if IS_EXHAUSTIVE else 20))
def test_generated_program_prints_what_the_host_prints(seed):
    source = generate_program(seed)
    with contextlib.redirect_stdout(io.StringIO()) as expected:
        exec(source, {})  # built from this module's templates, not by a model at run time
    assert run_script(source).stdout == expected.getvalue()


def test_gsm_hard_programs_match_their_targets(data):
    lines = (data / "gsm_hard" / "gsmhardv2.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines[:: 1 if IS_EXHAUSTIVE else 30]]
    answers = [read_output(run_script(row["code"]).value, {"type": "number"}) for row in rows]
    assert answers == pytest.approx([row["target"] for row in rows], rel=1e-9, abs=1e-9)


def test_sympy_solves_an_equation(users_cache, monkeypatch):
    monkeypatch.setenv("EVOPROC_CACHE", str(users_cache))  # keeps SymPy's bytecode between runs
    monkeypatch.setattr("evoproc.sandbox.pool._pools", {})
    source = "import sympy\nx = sympy.Symbol('x')\nprint(sympy.solve(x**2 - 8, x)[1])"
    assert run_script(source) == Execution(stdout="2*sqrt(2)\n")


def test_bytecode_outlasts_a_reinstall_of_its_source(tmp_path, monkeypatch):
    package = tmp_path / "sympy"
    package.mkdir()
    module = package / "__init__.py"
    module.write_text("origin = 'bytecode'")
    volumes = ((str(package), "/packages/sympy", True),)
    monkeypatch.setattr("evoproc.sandbox.libraries._locate_sympy", lambda: (volumes, ("1",)))
    monkeypatch.setattr("evoproc.sandbox.libraries._SYMPY_IMPORTS", "import sympy\n")
    source = "import sympy\nprint(sympy.origin)"
    run_script(source)
    module.write_text("origin = 'source'")  # shows whether the second import compiles it again
    assert run_script(source) == Execution(stdout="bytecode\n")
