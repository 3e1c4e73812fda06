from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from evoproc.analysis.formats import (
    TEXT_WIDTH,
    format_latex_paragraph,
    format_latex_table,
    format_text_table,
)

CELLS = st.text("ab 漢-", max_size=150)
TABLES = st.integers(1, 9).flatmap(
    lambda width: st.lists(st.lists(CELLS, min_size=width, max_size=width), min_size=1, max_size=3)
)


@given(TABLES)
def test_a_text_table_fits_the_terminal(table):
    assert all(cell_len(line) <= TEXT_WIDTH for line in format_text_table(table).splitlines())


@given(TABLES)
def test_a_text_table_loses_no_character(table):
    text = format_text_table([["", *row] for row in table])
    assert sorted("".join(text.split())) == sorted("".join("".join(map("".join, table)).split()))


def test_a_narrow_text_table_is_not_wrapped():
    assert format_text_table([["a b", "c"], ["d", "e f"]]) == "a b  c\nd    e f"


def test_any_latex_table_fits_an_article_page(compile_latex):
    names = ["a_b 50% & #1 $x^2$ ~{", "[x] *\\ <|>", "W" * 90, "ollama:hf.co/" * 8, "word " * 60]
    tables = [
        [["name", "verdict", "n"], *([name, name, "1,319"] for name in names)],
        [[f"class_{column}_{row}" for column in range(30)] for row in range(3)],
        [["a", "b"], *([str(row), "no detectable difference " * 6] for row in range(70))],
    ]
    blocks = [*map(format_latex_table, tables), *map(format_latex_paragraph, names)]
    assert compile_latex("\n\n".join(blocks)) == []
