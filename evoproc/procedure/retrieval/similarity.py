"""Nearest-neighbor search over texts, by the cosine similarity of TF-IDF character n-grams."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

_TOKEN = re.compile(r"""\w+|[^\w\s.,;:!?'"’]""")  # a word, or a symbol such as + or [
_NGRAM_RANGE = (2, 4)
# The first stage of a search reads at most this many postings, whatever the number of texts.
_MAX_POSTINGS = 150_000
_MIN_CANDIDATES = 200
_RIDGE_PENALTY = 0.5

Indices = NDArray[np.intp]
Scores = NDArray[np.float64]


def _split_tokens(text: str) -> list[str]:
    """Return the tokens of `text`; at least one, since a vocabulary must not be empty."""
    return _TOKEN.findall(text.casefold()) or ["?"]


class SimilarityIndex:
    """An immutable, thread-safe index of `texts`."""

    def __init__(self, texts: Sequence[str]) -> None:
        # N-grams stay within a token, so each distinct token is analyzed once, not each occurrence.
        tokens = CountVectorizer(analyzer=_split_tokens, dtype=np.float32)
        token_counts = tokens.fit_transform(texts)
        ngrams = CountVectorizer(analyzer="char_wb", ngram_range=_NGRAM_RANGE, dtype=np.float32)
        ngram_counts = token_counts @ ngrams.fit_transform(tokens.get_feature_names_out())
        tfidf = TfidfTransformer(sublinear_tf=True).fit(ngram_counts)
        self._vectors = tfidf.transform(ngram_counts, copy=False)
        self._postings = self._vectors.T.tocsr()
        self._posting_counts = np.diff(self._postings.indptr)
        self._idf = tfidf.idf_
        self._ngram_ids = ngrams.vocabulary_
        self._extract_ngrams = ngrams.build_analyzer()

    def find_nearest(
        self, text: str, count: int, eligible: NDArray[np.bool_]
    ) -> tuple[Indices, Scores]:
        """Return the indices and similarities of the `count` nearest `eligible` texts.

        The nearest comes first, and a tie goes to the lower index. The rarest n-grams of `text`
        select candidates, which are then ranked by their exact similarity.
        """
        ngram_ids, weights = self._vectorize_text(text)
        rarest = np.argsort(self._posting_counts[ngram_ids], kind="stable")
        rarest = rarest[np.cumsum(self._posting_counts[ngram_ids[rarest]]) <= _MAX_POSTINGS]
        partial_scores = self._postings[ngram_ids[rarest]].T @ weights[rarest]
        candidate_count = max(_MIN_CANDIDATES, 4 * count)
        candidates = np.flatnonzero(eligible & (partial_scores > 0))
        if len(candidates) < candidate_count:
            candidates = np.flatnonzero(eligible)
        candidates = candidates[_select_top(partial_scores[candidates], candidate_count)]

        query = np.zeros(len(self._idf), np.float32)
        query[ngram_ids] = weights
        similarities = (self._vectors[candidates] @ query).astype(np.float64)
        ranking = np.lexsort((candidates, -similarities))[:count]
        return candidates[ranking], similarities[ranking]

    def compute_vote_weights(self, indices: Indices, similarities: Scores) -> Scores:
        """Return the kernel ridge weights that reconstruct a query from its neighbors `indices`.

        Unlike `similarities`, the weights do not count twice what two neighbors have in common.
        """
        vectors = self._vectors[indices]
        gram_matrix = (vectors @ vectors.T).toarray() + _RIDGE_PENALTY * np.eye(len(indices))
        return np.linalg.solve(gram_matrix, similarities).astype(np.float64)

    def _vectorize_text(self, text: str) -> tuple[Indices, NDArray[np.float32]]:
        """Return the n-gram ids of `text` and their TF-IDF weights, with unit norm."""
        ngrams = self._extract_ngrams(" ".join(_split_tokens(text)))
        counts = Counter(self._ngram_ids[ngram] for ngram in ngrams if ngram in self._ngram_ids)
        ngram_ids = np.fromiter(counts, np.intp)
        weights = (1 + np.log(np.fromiter(counts.values(), np.float64))) * self._idf[ngram_ids]
        return ngram_ids, (weights / (np.linalg.norm(weights) or 1)).astype(np.float32)


def _select_top(scores: Scores, count: int) -> Indices:
    """Return the indices of the `count` highest `scores`. A tie goes to the lower index."""
    if len(scores) <= count:
        return np.arange(len(scores))
    threshold = np.sort(scores)[-count]  # vectorized, and faster than `partition` on ties
    above, tied = np.flatnonzero(scores > threshold), np.flatnonzero(scores == threshold)
    return np.concatenate([above, tied])[:count]
