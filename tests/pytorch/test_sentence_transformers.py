"""Embeddings and scores from sentence-transformers do not change when a corpus is indexed again."""

import random

import numpy as np
import pytest
from bits import assert_same_bits, same_bits
from pytorch.support import torch_threads
from sentence_transformers import CrossEncoder, SentenceTransformer

import samebits.torch as sbt

WORDS = ["rain", "fell", "on", "the", "northern", "hills", "while", "markets", "slept", "quietly"]
CORPUS = [" ".join(random.Random(size).choices(WORDS, k=size)) for size in (3, 1, 14, 7, 2, 21, 9, 5)]


@pytest.fixture(scope="module")
def encoder():
    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")


def indexed_twice(index):
    """The same texts: among the whole corpus, and then fewer, reversed, in small batches on one thread."""
    with torch_threads(2):
        first = index(CORPUS)
    with torch_threads(1):
        return first[4::-1], index(CORPUS[4::-1], batch_size=2)


def check(index_with, model):
    ours, again = indexed_twice(index_with(sbt.wrap(model)))
    stock, stock_again = indexed_twice(index_with(model))
    assert_same_bits(again, ours)
    assert not same_bits(stock_again, stock)
    np.testing.assert_allclose(ours, stock, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"prompt": "query: ", "truncate_dim": 99, "normalize_embeddings": True}]
)
def test_embeddings_keep_their_bits(encoder, options):
    check(lambda model: lambda texts, **batching: model.encode(texts, **options, **batching), encoder)


def test_similarities_keep_their_bits(encoder):
    vectors = np.tile(encoder.encode(CORPUS), (5, 1))

    def alone_and_together(model):
        alone = np.concatenate([model.similarity(query, vectors[:5]) for query in vectors])
        return alone, model.similarity(vectors, vectors)[:, :5].numpy()

    ours, stock = alone_and_together(sbt.wrap(encoder)), alone_and_together(encoder)
    assert_same_bits(*ours)
    assert not same_bits(*stock)
    np.testing.assert_allclose(ours[0], stock[0], atol=1e-5)


def test_the_block_gives_the_bits_of_wrap(encoder):
    with sbt.invariant():
        expected = encoder.encode(CORPUS[:3])
    assert_same_bits(sbt.wrap(encoder).encode(CORPUS[:3]), expected)


def test_reranking_scores_keep_their_bits():
    def scorer(model):
        return lambda texts, **batching: model.predict([("weather", text) for text in texts], **batching)

    check(scorer, CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", device="cpu"))
