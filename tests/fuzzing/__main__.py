"""Coverage-guided fuzzing of our parsers. It is not part of the test suite.

    pip install atheris
    python -m tests.fuzzing replies      # or programs, procedures, tables

Each runs for five minutes, and stops at an unexpected error, at an input that takes ten seconds, or
at 2 GB of memory. Further arguments go to libFuzzer, such as -max_total_time=60.
"""

import contextlib
import logging
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["evoproc"]):
    import evoproc
    from evoproc.procedure import extraction
    from evoproc.procedure.diagnostics import check
    from evoproc.procedure.expressions.arithmetic import ExpressionError
    from evoproc.procedure.expressions.arithmetic_correction import correct_arithmetic
    from evoproc.procedure.expressions.programs import run_program
    from evoproc.procedure.extraction.python_code import extract_python_code
    from evoproc.procedure.repair import repair
    from evoproc.tasks.loading import load_benchmark
    from evoproc.workflow.modes.python_output import read_output

LIMITS = ["-max_total_time=300", "-timeout=10", "-rss_limit_mb=2048", "-max_len=2048"]


def fuzz_replies(text, _directory):
    extraction.read_number(text)
    extraction.read_choice(text, ["A", "B", "C"], "Which?\nA. one\nB. two\nC. three")
    extraction.read_boolean(text)
    extraction.read_grid(text)
    extraction.read_stated_json(text)
    extraction.read_text_answer(text)
    correct_arithmetic(text, "Ann has 12 eggs.")


def fuzz_programs(text, _directory):
    with contextlib.suppress(ExpressionError):
        run_program(text, {"a": 2, "b": "text"})
    for value_type in ("number", "string", "boolean", "array"):
        read_output(text, {"type": value_type}, source=extract_python_code(text))


def fuzz_procedures(text, directory):
    path = directory / ("procedure.json" if text.startswith("{") else "procedure.yaml")
    path.write_text(text, encoding="utf-8")
    with contextlib.suppress(evoproc.EvoprocError):
        check(path)
        repair(path)


def fuzz_tables(text, directory):
    suffixes = {"{": "jsonl", "[": "json", "<": "xml"}
    path = directory / f"table.{suffixes.get(text[:1], 'csv')}"
    path.write_text(text, encoding="utf-8")
    with contextlib.suppress(evoproc.EvoprocError):
        load_benchmark(path, split="test")


# The seed corpus, since random bytes would seldom pass the first validation.
SEEDS = {
    fuzz_replies: [
        "<think>3</think> So 12 * 3.5 = 40 eggs, and 40 - 1/2 = 39.\n**Answer:** $1,080.50",
        "The answer is (B), not A. Yes. \\boxed{\\frac{3}{4}} #### 2e3 million",
        'Answer: ```json\n{"a": [[1, 2], [3, 4]]}\n```',
    ],
    fuzz_programs: [
        "x = (a + 3) ** 2 // 5 % 4\nx -= 30%; y: int = round(x / 7, 2)\nprint(max(x, y))",
        "answer = sqrt(abs(-a)) if a > 1 and not present(b) else lead(a, b, 2)",
    ],
    fuzz_procedures: [
        '{"steps": [{"id": 1, "stepDescription": "Add.", "inputs": ["problem_text"],'
        ' "output": [{"name": "a", "type": "number"}], "mode": "prose", "samples": 2},'
        ' {"formula": "a * 2", "when": "a > 1", "inputs": ["A"], "output": ["final_answer"]}]}',
        "task: &t Add\nsteps:\n- stepDescription: *t\n  inputs: [problem_text]\n  output: [x]\n"
        "  accept: value > 0\n  demos: [{inputs: {problem_text: q}, reply: r}]\n",
    ],
    fuzz_tables: [
        'id,question,answer\n1,"Half of 5?",2.5\n2,Twice 540?,"$1,080"\n',
        "question;A;B;answer\nWhich?;one;two;B\nAnd?;x;y;A\n",
        '{"question": "q", "options": ["A)x", "B)y"], "answer": 1}\n'
        '{"question": "r", "choices": {"text": ["x"], "label": ["A"]}, "answer": "A"}\n',
        '[{"input": "q", "target": ["a", "b"]}, {"input": "r", "target": {"x": 1}}]',
        "<all><one id='1'><question>q</question><answer>9 (eggs)</answer></one></all>",
    ],
}


def main():
    _, name, *options = sys.argv
    fuzz_target = {target.__name__: target for target in SEEDS}[f"fuzz_{name}"]
    logging.disable()
    with tempfile.TemporaryDirectory() as temporary_directory:
        corpus = Path(temporary_directory, "corpus")
        corpus.mkdir()
        for index, seed in enumerate(SEEDS[fuzz_target]):
            (corpus / str(index)).write_text(seed, encoding="utf-8")
        atheris.Setup(
            [name, str(corpus), *LIMITS, *options],
            lambda data: fuzz_target(data.decode(errors="replace"), Path(temporary_directory)),
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
