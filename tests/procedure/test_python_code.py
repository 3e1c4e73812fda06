import pytest

from evoproc.procedure.extraction.python_code import extract_python_code


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Here:\n```python\nprint(2)\n```\nOutput:\n```\n9\n```\nSo it is 9.", ["print(2)"]),
        ("```\nx = 2\n```\nIt prints\n```\n9\n```", ["x = 2"]),
        ("```python\nx = 1\n```\nThen:\n```python\nprint(x + 1)", ["x = 1", "print(x + 1)"]),
        ("1. Run this:\n   ```python\n   x = 1\n   x += 1\n   ```", ["x = 1", "x += 1"]),
        ("```python\r\nx = 2\r\n```\r\n", ["x = 2"]),
        ("x = 2", ["x = 2"]),
    ],
)
def test_code_is_extracted_from_a_reply(reply, expected):
    assert [line for line in extract_python_code(reply).splitlines() if line] == expected
