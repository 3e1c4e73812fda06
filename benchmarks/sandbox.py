"""The wall time of an ordinary program in the sandbox, and of three that never finish.

python -m benchmarks.sandbox
"""

import statistics
import sys
import time

from benchmarks.harness import use_empty_cache
from evoproc.sandbox import run_script

TARGET_SECONDS = 0.040
ORDINARY = """\
import math
words = "pear fig apple plum cherry".split()
total = sum(math.comb(len(word), 2) for word in words)
print(" ".join(sorted(words)), total)
"""
SYMPY = "import sympy\nx = sympy.Symbol('x')\nprint(sympy.solve(x**2 - 4, x))"
# The name, the source, the number of runs, and whether the program must fail.
CASES = [
    ("first program, empty cache", ORDINARY, 1, False),
    ("ordinary program", ORDINARY, 200, False),
    ("first SymPy program, empty cache", SYMPY, 1, False),
    ("SymPy program", SYMPY, 3, False),
    ("infinite loop", "while True: pass", 3, True),
    ("unbounded allocation", "items = []\nwhile True: items.append([0] * 100)", 3, True),
    ("unbounded recursion", "def f(n): return f(n + 1)\nf(0)", 3, True),
]


def measure_program(source, must_fail):
    start = time.perf_counter()
    execution = run_script(source)
    seconds = time.perf_counter() - start
    if bool(execution.error) != must_fail:
        sys.exit(f"unexpected result of {source!r}: {execution}")
    return seconds


def main():
    medians = {}
    print("| program | runs | median ms |\n|---|---|---|")
    with use_empty_cache():
        for name, source, run_count, must_fail in CASES:
            samples = [measure_program(source, must_fail) for _ in range(run_count)]
            medians[name] = statistics.median(samples)
            print(f"| {name} | {run_count} | {medians[name] * 1000:,.0f} |", flush=True)
    if medians["ordinary program"] >= TARGET_SECONDS:
        sys.exit(f"an ordinary program must take under {TARGET_SECONDS * 1000:.0f} ms")


if __name__ == "__main__":
    main()
