import contextlib
import csv
import datetime
import json

import openpyxl
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoproc import load_benchmark
from evoproc.common.errors import InputError

ROWS = [{"question": "Half of 5, é?", "answer": 2.5}, {"question": "Twice\n540?", "answer": 1080}]
EXPECTED_ROWS = [("0", "Half of 5, é?", 2.5), ("1", "Twice\n540?", 1080)]


def load_rows(source, **layout):
    return [
        (example.id, example.question, example.target)
        for example in load_benchmark(source, split="test", **layout).test
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'question,answer\n"Half of 5, é?",2.5\n"Twice\n540?","1,080"\n'),
        (
            "a.CSV",
            '\ufeffQuestion, ANSWER ,\r\n"Half of 5, é?",'
            ' 2.50,\r\n\r\n,,\r\n"Twice\r\n540?",$1080,\r\n',
        ),
        (
            "a.csv",
            'sep=;\nMy quiz, week 3\n\nProblem;Gold\nHalf of 5, é?;2,5\n"Twice\n540?";1.080\n',
        ),
        ("a.csv", 'question,answer\n"Half of 5, é?","2,5"\nquestion,answer\n"Twice\n540?",1080'),
        ("a.tsv", 'answer\tinput\n2.5\tHalf of 5, é?\n1080.0\t"Twice\n540?"\n'),
        (
            "a.jsonl",
            "\ufeff" + "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS),
        ),
        ("a.json", json.dumps({"version": 1, "data": ROWS})),
    ],
)
def test_text_file_variants_load_equally(saved, name, text):
    assert load_rows(saved(name, text)) == EXPECTED_ROWS


def test_list_of_dicts_loads():
    assert load_rows(ROWS) == EXPECTED_ROWS


def test_data_frame_loads():
    assert load_rows(pandas.DataFrame(ROWS)) == EXPECTED_ROWS


def test_parquet_file_loads(tmp_path):
    pandas.DataFrame(ROWS).to_parquet(tmp_path / "a.parquet")
    assert load_rows(tmp_path / "a.parquet") == EXPECTED_ROWS


def test_workbook_with_leading_blank_rows_loads(tmp_path):
    pandas.DataFrame(ROWS).to_excel(tmp_path / "a.xlsx", startrow=2)
    assert load_rows(tmp_path / "a.xlsx") == EXPECTED_ROWS


def test_configured_column_name_ignores_case():
    frame = pandas.DataFrame(ROWS).rename(columns={"question": "Frage"})
    assert load_rows(frame, columns={"question": "frage"}) == EXPECTED_ROWS


def save_workbook(path, gold, number_format=None, has_two_sheets=False):
    workbook = openpyxl.Workbook()
    workbook.active.append(["question", "answer"])
    workbook.active.append(["Which agent?", gold])
    if number_format:
        workbook.active["B2"].number_format = number_format
    if has_two_sheets:
        workbook.copy_worksheet(workbook.active)
    workbook.save(path)
    return path


@pytest.mark.parametrize(("number_format", "gold"), [("000", "007"), ("0%", 700)])
def test_cell_format_applies_to_the_gold(tmp_path, number_format, gold):
    assert load_rows(save_workbook(tmp_path / "a.xlsx", 7, number_format))[0][2] == gold


def test_two_sheets_of_questions_are_ambiguous(tmp_path):
    with pytest.raises(InputError, match="set benchmark > sheet"):
        load_rows(save_workbook(tmp_path / "a.xlsx", 7, has_two_sheets=True))


def test_date_gold_in_the_selected_sheet_is_an_error(tmp_path):
    path = save_workbook(tmp_path / "a.xlsx", datetime.date(2020, 1, 2), has_two_sheets=True)
    with pytest.raises(InputError, match="row 2: cannot use datetime"):
        load_rows(path, sheet="Sheet")


@pytest.mark.parametrize(
    ("cells", "golds"),
    [
        (["007", "12"], ["007", "12"]),
        (["NA", "None", "null"], ["NA", "None", "null"]),
        (["False", "TRUE", "no"], [False, True, False]),
        (['"1,080"', "-3", "0", "2e-06"], [1080, -3, 0, 2e-06]),
        (["12345678901234567891"], [12345678901234567891]),
        (['"[[1, 2]]"'], [[[1, 2]]]),
    ],
)
def test_golds_keep_their_values_and_types(saved, cells, golds):
    parsed = [
        gold
        for _, _, gold in load_rows(
            saved("a.csv", "question,answer\n" + "".join(f"q,{cell}\n" for cell in cells))
        )
    ]
    assert repr(parsed) == repr(golds)


@pytest.mark.parametrize(
    "row",
    [
        {
            "question": {
                "stem": "Hot?",
                "choices": [{"label": "A", "text": "ice"}, {"label": "B", "text": "steam"}],
            },
            "answerKey": "B",
        },
        {
            "question": "Hot?",
            "choices": {"text": ["ice", "steam"], "label": ["A", "B"]},
            "answerKey": "b",
        },
        {"question": "Hot?", "options": '["ice", "steam"]', "answer": "Steam"},
        {"question": "Hot?", "Option A": "ice", "Option B": "steam", "Option C": "", "answer": 2},
    ],
)
def test_multiple_choice_layouts(row):
    assert (
        load_rows([row])
        == load_rows(pandas.DataFrame([row]))
        == [("0", "Hot?\nA. ice\nB. steam", "B")]
    )


def test_hub_arrow_file_equals_the_ai2_file(data):
    assert load_rows(next((data / "ai2_arc/hf/ARC-Easy/validation").glob("*.arrow"))) == load_rows(
        data / "ai2_arc/ARC-Easy/ARC-Easy-Dev.jsonl"
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "question;answer\nq;1,080\n", "line 2: '1,080' could be 1080 or 1.08"),
        ("a.csv", 'question,answer\n"q\nq",1\nq,\n', "line 4: the answer is missing"),
        ("a.csv", "question,answer\nq,1,080\n", "line 2: more cells"),
        ("a.csv", 'question,answer\n"q,1\nq,2\n', "line 2: .*quotes"),
        (
            "a.csv",
            "question,answer\nq,1\nq,2\nq,3\nq,NA\n",
            "line 5: the answer 'NA' is not a number",
        ),
        ("a.csv", "question,answer\nq,#N/A\n", "line 2: .*spreadsheet error"),
        ("a.csv", "id,question,answer\n1,q,1\n1,r,2\n", "line 3: the id '1' is already used"),
        ("a.csv", "question,answer,Answer\nq,1,2\n", "two columns are named"),
        ("a.csv", "question,target,label\nq,1,2\n", "could be the answer"),
        ("a.csv", "Frage,Antwort\nq,1\n", "Frage,Antwort.*benchmark > columns"),
        ("a.csv", "question,A,B,answer\nq,x,y,1\n", "index0 or index1"),
        ("a.csv", "question,A,B,answer\nq,x,y,A\nq,x,y,C\n", "line 3: .*none of the options"),
        ("a.csv", "question,answer\n", "no questions"),
        ("a.csv", "question,answer\né,1\n".encode("cp1252"), "save it as UTF-8"),
        ("a.jsonl", '{"question": "q", "answer": 1}\n\n{"question": "q",', "line 3: not JSON"),
        ("a.jsonl", '{"question": "q", "answer": NaN}', "line 1: cannot use nan"),
        ("a.jsonl", json.dumps({"question": "q" * 500_001, "answer": 1}), "longer than the limit"),
        ("a.json", "[" * 100_000, "nested deeper"),
        (
            "a.jsonl",
            f'{{"question": "q", "answer": {"[" * 5000}1{"]" * 5000}}}',
            "line 1: cannot use the answer: nested deeper",
        ),
        ("a.xlsx", "question,answer", "not an Excel workbook"),
        ("a.parquet", "question,answer", "Parquet"),
        ("a.docx", "x", "unknown file type"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_error_names_the_location_and_cause(saved, name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_rows(saved(name, text))


@given(
    questions=st.lists(
        st.text("ab ,;\t\"'\n|é\u2028", min_size=1).map(lambda text: f"Q{text}?"), min_size=1
    ),
    delimiter=st.sampled_from(",;\t"),
)
def test_question_round_trips_through_a_delimited_file(tmp_path_factory, questions, delimiter):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [("question", "answer"), *((question, 1) for question in questions)]
        )
    assert [question for _, question, _ in load_rows(path)] == questions


def test_notes_beside_a_table_lose_no_row(saved):
    text = ",,question,answer\nnote,,q1,1\n,,q2,2\n,,q3,3\nsee,,q4,4\n,,q5,5\n"
    assert [gold for _, _, gold in load_rows(saved("a.csv", text))] == [1, 2, 3, 4, 5]


AMBIGUOUS_COMMAS = 'question,answer\na,"1,080"\nb,"2,500"\nc,"12,5"\n'


def test_ambiguous_comma_is_an_error(saved):
    with pytest.raises(InputError, match="line 2: '1,080' could be 1080 or 1.08.*decimal"):
        load_rows(saved("a.csv", AMBIGUOUS_COMMAS))


def test_decimal_setting_resolves_an_ambiguous_comma(saved):
    rows = load_rows(saved("a.csv", AMBIGUOUS_COMMAS), decimal="comma")
    assert [gold for _, _, gold in rows] == [1.08, 2.5, 12.5]


@given(st.lists(st.tuples(st.sampled_from(["", "x", "answer"]), st.integers(0, 99)), min_size=1))
def test_every_row_with_a_question_is_loaded(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    lines = [f"{note},,question {gold},{gold}" for note, gold in rows]
    path.write_text("\n".join([",,question,answer", *lines]))
    assert [gold for _, _, gold in load_rows(path)] == [gold for _, gold in rows]


@given(
    st.sampled_from(["a.csv", "a.tsv", "a.json", "a.jsonl", "a.txt", "a.xml"]),
    st.lists(st.sampled_from([*',;\t\n"{}[]:1A<>/ ', "question", "answer", "options", "null"])),
)
def test_any_text_is_a_table_or_a_clear_error(tmp_path_factory, name, pieces):
    path = tmp_path_factory.mktemp("any") / name
    path.write_text("".join(pieces))
    with contextlib.suppress(InputError):
        assert load_rows(path)
