"""Makers of operators on strings and tokens."""

from collections.abc import Sequence

import numpy as np

from bisect_ort.generator.draw import (
    Draw,
    Made,
    Shape,
    surveys,
)
from bisect_ort.graph.case import Array

_WORDS = ("", "a", "b", "Cat", "cat", "DOG", "the", "one two", "a,b,,c", " wide  gap ", "42")


def words(draw: Draw, shape: Shape, choices: Sequence[str] = _WORDS) -> Array:
    return np.asarray(np.array(choices, object)[draw.finite(shape, "int64", 0, len(choices))], object)


@surveys("StringConcat")
def string_concat(draw: Draw) -> Made:
    shape = draw.shape()
    return [words(draw, draw.broadcastable(shape)) for _ in "ab"], {}


@surveys("StringSplit")
def string_split(draw: Draw) -> Made:
    return [words(draw, draw.shape())], {"outputs": ["y", "counts"]} | draw.more(delimiter=[",", " "], maxsplit=[1, 2])


@surveys("RegexFullMatch")
def full_match(draw: Draw) -> Made:
    return [words(draw, draw.shape())], {"pattern": draw.choice(["[a-z]+", r"\d*", "(?i)cat|dog", ".* .*"])}


@surveys("StringNormalizer")
def string_normalizer(draw: Draw) -> Made:
    """Not every system has the default locale."""
    settings = draw.more(
        case_change_action=["LOWER", "UPPER"], is_case_sensitive=[1], stopwords=[["the"], ["a", "Cat"]]
    )
    return [words(draw, [draw.length()], _WORDS[1:])], settings | {"locale": "C"}


@surveys("TfIdfVectorizer")
def ngram_counts(draw: Draw) -> Made:
    singles, pairs = draw.sample(range(5), draw.randint(1, 3)), draw.sample(range(5), 2 * draw.randint(1, 2))
    count, shortest = len(singles) + len(pairs) // 2, draw.randint(1, 2)
    settings = {
        "mode": draw.choice(["TF", "IDF", "TFIDF"]),
        "min_gram_length": shortest,
        "max_gram_length": draw.randint(shortest, 2),
        "max_skip_count": draw.randint(0, 2),
        "ngram_counts": [0, len(singles)],
        "ngram_indexes": draw.sample(range(count), count),
        "pool_int64s": singles + pairs,
    }
    tokens = draw.finite(draw.filled(draw.shape(1, 2)), draw.dtype(), 0, 5)
    return [tokens], settings | draw.perhaps(weights=draw.finite([count], low=0.1).tolist())
