"""Content hashes and derived seeds. Nothing here depends on the process, the clock or set order."""

import hashlib
import json
import random

_ENCODER = json.JSONEncoder(separators=(",", ":"))


def compute_digest(*parts: object) -> str:
    """Return a hash of JSON `parts`. Key order counts, since it affects constrained decoding."""
    return hashlib.sha256(_ENCODER.encode(parts).encode()).hexdigest()[:32]


def derive_seed(*purpose: object) -> int:
    """Return a seed for `purpose`, in the range that every server accepts."""
    return int(compute_digest(*purpose), 16) % 2**31


def derive_rng(*purpose: object) -> random.Random:
    return random.Random(compute_digest(*purpose))
