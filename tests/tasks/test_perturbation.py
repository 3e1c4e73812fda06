import re
from importlib import resources

import pytest
import yaml

import evoproc
from evoproc.procedure.expressions.programs import run_program
from evoproc.procedure.named_inputs import format_problem
from evoproc.tasks.benchmark import Example
from evoproc.tasks.perturbation import extract_chain, generate_variants


def test_wordmath_variants_agree_with_their_templates(cli, tmp_path):
    options = ("--benchmark", "wordmath", "--limit", 60, "--variants", 2)
    cli("perturb", *options, "--out", tmp_path / "v.jsonl")
    templates = yaml.safe_load(
        resources.files("evoproc.tasks.benchmarks").joinpath("wordmath.yaml").read_text()
    )["test"]
    variants = evoproc.load_benchmark(tmp_path / "v.jsonl", split="test").test
    assert len(variants) > 40
    for variant in variants:
        template = templates[variant.cluster.partition("-")[0]]
        numbers = re.fullmatch(
            re.sub(r"\\\{(\w)\\\}", r"(?P<\1>\\d+)", re.escape(template["text"])), variant.question
        ).groupdict()
        results = list(
            run_program(
                "\n".join(step.partition("|")[0] for step in template["steps"]), numbers
            ).values()
        )
        assert results[-1] == variant.target
        assert all(result > 0 and result.denominator == 1 for result in results)


@pytest.mark.parametrize(
    ("question", "solution", "gold"),
    [
        ("5 bags hold 5 nuts each, and 9 fall out.", "<<5*5=25>>\n<<25-9=16>>", 16),
        ("Six bags hold 6 nuts each.", "<<6*6=36>>", 36),
        ("8 bags hold 5 nuts each, and 9 fall out.", "8*5 = 40\n<<40-9=31>>", 31),
        ("8 bags hold 5 nuts each, and 40 more come.", "<<8*5=40>>\n<<40+40=80>>", 80),
        ("She and 8 friends get 5 nuts each.", "<<9*5=45>>", 45),
        ("8 bags hold 5 nuts each.", "<<8*5=40>>", 41),
    ],
)
def test_ambiguous_solution_has_no_chain(question, solution, gold):
    assert extract_chain(Example("0", question, gold, solution=solution)) is None


def test_unambiguous_solution_has_a_chain():
    assert extract_chain(Example("0", "8 bags hold 5 nuts each.", 40, solution="<<8*5=40>>"))


def test_variant_changes_its_named_inputs_too():
    row = {
        "context": "A bag holds 12 nuts.",
        "question": "And 8 bags?",
        "answer": "<<8*12=96>>#### 96",
    }
    variants = generate_variants(evoproc.load_benchmark([row], split="test").test, 3, seed=0)
    assert [format_problem(variant.inputs) for variant in variants] == [
        variant.question for variant in variants
    ]


@pytest.fixture(scope="module")
def gsm8k_chains(data):
    chains = [(example, extract_chain(example)) for example in evoproc.load_benchmark("gsm8k").test]
    return [(example, chain) for example, chain in chains if chain]


def test_many_gsm8k_problems_have_variants(gsm8k_chains):
    assert len(generate_variants([example for example, _ in gsm8k_chains], 1, seed=0)) >= 400


def test_unchanged_numbers_render_the_original_question(gsm8k_chains):
    for example, chain in gsm8k_chains:
        unchanged = {name: chain.quantities[name].value for name in chain.free_names}
        texts = (chain.render_text(unchanged), example.question)
        assert len({re.sub(r"\b0\.", ".", text) for text in texts}) == 1, example.id
