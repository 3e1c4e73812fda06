"""Label log-probabilities from next-token log-probabilities.

A label's probability is its probability under decoding that is constrained to the labels: at each
position the tokens that continue some label are renormalized, and a token that continues only one
label assigns its whole probability to that label. Tokens are bytes, because one may end inside a
UTF-8 character.
"""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evoproc.models.base import LABEL_FIELD

TOP_LOGPROB_COUNT = 20  # the maximum of Ollama and OpenAI
REPLY_PREFIX = f'{{"{LABEL_FIELD}": "'
_REPLY_PREFIX_PATTERN = re.compile(rf'"{LABEL_FIELD}"\s*:\s*"'.encode())
_MIN_EXPANDED_PROBABILITY = 0.005  # a less likely prefix gets no further decoding step
_MAX_UNRESOLVED_PROBABILITY = 0.05
_MIN_PROBABILITY = 1e-30  # keeps every log-probability finite

TokenPath = tuple[bytes, ...]
TokenLogprobs = Mapping[bytes, float]


def score_labels(
    labels: Sequence[str],
    get_next_tokens: Callable[[TokenPath], TokenLogprobs | None],
    prefix: bytes = b"",
) -> dict[str, float] | None:
    """Return each label's log-probability, or None if the listed tokens do not determine them.

    Probability that the listed tokens assign only to a group of labels is divided equally within
    the group. The result is None if that exceeds `_MAX_UNRESOLVED_PROBABILITY` in total.

    Args:
        labels: The distinct labels, each read as the rest of a JSON string.
        get_next_tokens: Returns the likeliest tokens after a path, or None if they are unknown.
        prefix: The part of the first token that precedes the label.
    """
    targets = {label: prefix + _encode_label(label) for label in labels}
    probabilities = dict.fromkeys(labels, 0.0)
    unresolved_probability = 0.0
    pending: list[tuple[TokenPath | None, Sequence[str], float]] = [((), labels, 1.0)]
    while pending:
        path, group, probability = pending.pop()
        if path is not None and len(group) > 1 and probability >= _MIN_EXPANDED_PROBABILITY:
            group_targets = {label: targets[label] for label in group}
            if branches := _split_group(path, group_targets, get_next_tokens(path) or {}):
                pending += [(child, part, probability * share) for child, part, share in branches]
                continue
        if path is None or len(group) > 1:
            unresolved_probability += probability
        for label in group:
            probabilities[label] += probability / len(group)
    if unresolved_probability > _MAX_UNRESOLVED_PROBABILITY:
        return None
    return {label: math.log(max(value, _MIN_PROBABILITY)) for label, value in probabilities.items()}


def _encode_label(label: str) -> bytes:
    """Return `label` as it follows the opening quote of a JSON string."""
    return json.dumps(label, ensure_ascii=False)[1:].encode(errors="replace")


def _split_group(
    path: TokenPath, targets: Mapping[str, bytes], next_tokens: TokenLogprobs
) -> list[tuple[TokenPath | None, Sequence[str], float]]:
    """Return the path, labels and renormalized probability of each token that continues a label.

    Labels that no listed token continues form one more branch, with the path None and an upper
    bound on the probability of an unlisted token.
    """
    written = b"".join(path)
    listed = {token: math.exp(logprob) for token, logprob in next_tokens.items()}
    branches: list[tuple[TokenPath | None, Sequence[str], float]] = []
    for token, probability in listed.items():
        text = written + token
        group = [
            label
            for label, target in targets.items()
            if target.startswith(text) or text.startswith(target)
        ]
        if token and group and probability:
            branches.append(((*path, token), group, probability))
    if not branches:
        return []
    covered = {label for _, group, _ in branches for label in group}
    if unlisted := [label for label in targets if label not in covered]:
        bound = min(*listed.values(), max(0.0, 1 - sum(listed.values())))
        branches.append((None, unlisted, bound))
    total = sum(probability for _, _, probability in branches)
    return [(child, group, probability / total) for child, group, probability in branches]


def read_label_logprobs(labels: Sequence[str], positions: Any) -> dict[str, float] | None:
    """Score `labels` from a server's per-token `logprobs` list. None if it is absent or malformed.

    Ollama and OpenAI-compatible servers list alternatives only along the generated reply.
    """
    if not labels:
        return None
    try:
        tokens = [_read_token(position) for position in positions]
        alternatives = [
            {
                _read_token(entry): min(float(entry["logprob"]), 0.0)
                for entry in (position, *(position.get("top_logprobs") or ()))
                if entry["logprob"] is not None and not math.isnan(entry["logprob"])
            }
            for position in positions
        ]
    except LookupError, TypeError, ValueError, AttributeError, OverflowError:
        return None
    text = b"".join(tokens)
    matches = list(_REPLY_PREFIX_PATTERN.finditer(text))  # reasoning may precede the reply
    if not matches:
        return None
    label_offset, token_offset, first_index = matches[-1].end(), 0, 0
    while first_index < len(tokens) and token_offset + len(tokens[first_index]) <= label_offset:
        token_offset += len(tokens[first_index])
        first_index += 1

    def get_next_tokens(path: TokenPath) -> TokenLogprobs | None:
        index = first_index + len(path)
        is_generated = index < len(tokens) and path == tuple(tokens[first_index:index])
        return alternatives[index] if is_generated else None

    return score_labels(labels, get_next_tokens, text[token_offset:label_offset])


def _read_token(entry: Mapping[str, Any]) -> bytes:
    return bytes(iter(entry["bytes"])) if entry.get("bytes") else entry["token"].encode()
