import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoproc import Step, load_procedure
from evoproc.common.errors import InputError
from tests.fakes import make_procedure, make_step

FIRST, LAST = make_step("Find.", "problem_text", "a"), make_step("Answer.", "a", "final_answer")


@given(text=st.text(min_size=1), suffix=st.sampled_from(["json", "yaml"]))
def test_saved_procedure_round_trips(tmp_path_factory, text, suffix):
    demo = {"inputs": {"problem_text": text}, "reply": text}
    original = load_procedure(
        make_procedure(make_step(text, "problem_text", "final_answer", identity=text, demos=[demo]))
    )
    file = tmp_path_factory.mktemp("saved") / f"p.{suffix}"
    original.save(file)
    assert load_procedure(file) == original


def test_key_aliases_and_ids_do_not_change_the_hash(tmp_path):
    document = {
        "name_description": "x",
        "steps": [
            {"step_description": "Find.", "inputs": ["problem_text"], "outputs": ["a"]},
            LAST,
        ],
    }
    (tmp_path / "p.JSON").write_bytes(
        b"\xef\xbb\xbf" + json.dumps(document, indent="\t").replace("\n", "\r\n").encode()
    )
    assert (
        load_procedure(tmp_path / "p.JSON").hash == load_procedure(make_procedure(FIRST, LAST)).hash
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            b"steps: [{stepDescripton: x}]",
            "steps #1: unknown key 'stepDescripton'; did you mean 'stepDescription'",
        ),
        (b"steps: [{mode: prosa}]", "mode: Input should be"),
        (b"steps: [{output: [a], outputs: [b]}]", "given twice"),
        (b"steps: []\nsteps: []", "'steps' is given twice"),
        (b"steps: [{demos: [{inputs: {}, reply: 007}]}]", "reply: expected text; put quotes"),
        (b"steps: [", "line 1"),
        (b"", "expected keys"),
        ("steps: []".encode("utf-16"), "not UTF-8"),
        (b"steps: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        (b"[" * 5000, "nested deeper"),
        (b"a: &a [*a]", "nested deeper"),
        (
            b"a: &a [1,1,1,1,1,1,1,1,1]\n"
            + b"".join(b"%c: &%c [%s]\n" % (c + 1, c + 1, b"*%c," % c * 9) for c in range(97, 107)),
            "limit",
        ),
        (b"steps: [" + b"{}, " * 501 + b"]", "at most 500"),
        (b"#" * (5 * 2**20), "larger than the limit"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_error_names_the_invalid_file_and_the_cause(tmp_path, content, expected):
    (tmp_path / "p.yaml").write_bytes(content)
    with pytest.raises(InputError, match=f"(?s)p.yaml.*{expected}"):
        load_procedure(tmp_path / "p.yaml")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({"descripton": "x"}, "did you mean 'description'"), ({"mode": "proze"}, "mode.*'proze'")],
)
def test_invalid_change_to_a_step_is_rejected(changes, expected):
    with pytest.raises(InputError, match=expected):
        Step(**FIRST).but(**changes)


def test_change_to_a_step_accepts_key_aliases():
    assert Step(**FIRST).but(stepDescription="Tell.").description == "Tell."


def test_change_to_a_step_expands_variable_names():
    assert Step(**FIRST).but(outputs=["x"]).output_names == ["x"]
