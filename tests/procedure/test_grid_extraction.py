import pytest

from evoproc.procedure.extraction import read_grid

GRID = [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "reply",
    [
        "[[1, 2], [3, 4]]",
        "Answer: 12\n34",
        "**Answer:** 1 2\n3 4",
        "The answer is 12\n34.",
        "<answer>12\n34</answer>",
        "Answer:\n```\n12\n34\n```",
        "[1, 2]\n[3, 4]",
        "Answer: [1, 2]\n[3, 4]",
        "[[1 2]\n [3 4]]",
        "[(1, 2), (3, 4)]",
        "[\n    [1, 2],\n    [3, 4],\n]",
        r"\boxed{\begin{bmatrix} 1 & 2 \\ 3 & 4 \end{bmatrix}}",
        "Answer: [[1, 2], [3, 4]]\nThis mirrors [[2, 1], [4, 3]].",
        "Answer:\n12\n34\n\nFor comparison:\n21\n43",
        "The output is [[1, 2], [3, 4]], where the input grid was [[2, 1], [4, 3]].",
        "Output:\n12\n34\nInput:\n21\n43",
        "Answer: the input [[2, 1], [4, 3]] becomes [[1, 2], [3, 4]]",
        "Answer: [[0]]\nNo, wait.\nAnswer: [[1, 2], [3, 4]]",
    ],
)
def test_stated_grid_is_read(reply):
    assert read_grid(reply) == GRID


def test_copy_of_the_test_input_is_not_the_answer():
    assert read_grid("[[1, 2], [3, 4]] mirrors [[2, 1], [4, 3]]", "Mirror it.\n21\n43") == GRID


def test_reply_with_only_the_input_has_no_answer():
    assert read_grid("The input grid is:\n21\n43") is None


@pytest.mark.parametrize("reply", ["[[10, 2], [3, 14]]", "10 2\n3 14"])
def test_separated_cells_keep_all_their_digits(reply):
    assert read_grid(reply) == [[10, 2], [3, 14]]
