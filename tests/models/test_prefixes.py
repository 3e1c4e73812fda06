from hypothesis import given
from hypothesis import strategies as st

from evoproc.models.embedded.prefixes import BLOCK_TOKENS, PrefixGate, hash_blocks


def make_prompt(letters):
    """A block for each letter, and part of one more."""
    return hash_blocks([ord(letter) for letter in letters for _ in range(BLOCK_TOKENS)] + [0] * 5)


FIRST, *FOLLOWERS = [make_prompt("ab" + question) for question in "xyz"]


def test_one_prompt_of_each_prefix_is_admitted():
    admitted = PrefixGate().admit_prompts(
        [FIRST, *FOLLOWERS, make_prompt("cb"), make_prompt("")], [], []
    )
    assert admitted == [True, False, False, True, True]


def test_prompts_wait_while_their_prefix_is_computed():
    assert PrefixGate().admit_prompts(FOLLOWERS, [FIRST], []) == [False, False]


def test_waiting_prompts_are_admitted_once_their_prefix_is_computed():
    gate = PrefixGate()
    gate.mark_computed(FIRST)
    assert gate.admit_prompts(FOLLOWERS, [], []) == [True, True]


@given(st.lists(st.text("abc", max_size=4), max_size=12))
def test_every_block_is_computed_exactly_once(texts):
    gate, waiting, cached, computed = PrefixGate(), [make_prompt(text) for text in texts], set(), []
    while waiting:
        admitted = gate.admit_prompts(waiting, [], [])
        assert admitted[0]
        started = [
            blocks for blocks, is_admitted in zip(waiting, admitted, strict=True) if is_admitted
        ]
        waiting = [
            blocks for blocks, is_admitted in zip(waiting, admitted, strict=True) if not is_admitted
        ]
        computed += [block for blocks in started for block in blocks if block not in cached]
        for blocks in started:
            cached.update(blocks)
            gate.mark_computed(blocks)
    assert len(computed) == len({text[:end] for text in texts for end in range(1, len(text) + 1)})
