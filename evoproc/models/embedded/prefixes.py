"""Scheduling prompts so that the embedded engine computes a shared prefix once."""

from collections.abc import Sequence
from itertools import accumulate

BLOCK_TOKENS = 32  # OpenVINO caches prefixes in blocks of this size on a CPU

Blocks = tuple[int, ...]


def hash_blocks(tokens: Sequence[int]) -> Blocks:
    """Return a hash for each complete block of `tokens`, chained with the blocks before it."""
    blocks = (
        tuple(tokens[end - BLOCK_TOKENS : end])
        for end in range(BLOCK_TOKENS, len(tokens) + 1, BLOCK_TOKENS)
    )
    return tuple(
        accumulate(blocks, lambda prefix_hash, block: hash((prefix_hash, block)), initial=0)
    )[1:]


class PrefixGate:
    """The engine looks for a cached prefix only when a request is added. So a prompt waits while
    another is computing the next block that it needs."""

    def __init__(self) -> None:
        self._computed: set[int] = set()

    def mark_computed(self, prompt: Blocks) -> None:
        self._computed.update(prompt)

    def admit_prompts(
        self, waiting: Sequence[Blocks], prefilling: Sequence[Blocks], decoding: Sequence[Blocks]
    ) -> list[bool]:
        """Return for each of `waiting` whether to start it now, given the engine's prompts."""
        # Once no job has a block, the engine may evict it.
        self._computed &= set[int]().union(*waiting, *prefilling, *decoding)
        in_progress = set[int]().union(*prefilling)
        admitted = []
        for prompt in waiting:
            next_block = next((block for block in prompt if block not in self._computed), None)
            admitted.append(next_block not in in_progress)
            if admitted[-1]:
                in_progress.update(prompt)
        return admitted
