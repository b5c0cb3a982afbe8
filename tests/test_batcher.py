import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from dynfew import DynfewError
from dynfew.training.batcher import STRANGER, Batcher
from dynfew.training.evaluation.episodes import unequal_episodes
from dynfew.training.examples import Examples


def numbered(counts):
    """Each row holds its own number."""
    table = Examples.stacked([*map(str, counts)], counts, np.arange(sum(counts))[:, None])
    return table, np.repeat(np.arange(len(counts)), counts)


@given(
    st.lists(st.integers(1, 9), min_size=2, max_size=8),
    st.integers(1, 5),
    st.integers(1, 6),
    st.integers(1, 4),
    st.integers(0, 99),
)
def test_tasks_are_well_formed(counts, shots, ways, queries, step):
    assume(sum(count > shots for count in counts) >= min(ways, 2))
    table, owner = numbered(counts)
    batch = Batcher(table, [shots], ways, queries, tasks=4).indices(step)
    assert batch.support.shape[2] == batch.shots == shots
    assert (batch.target == STRANGER).mean() == (0.5 if ways == 1 else 0)
    for support, query, target in zip(*batch[1:], strict=True):
        classes = owner[support[:, 0]]
        assert len(set(support.flat)) == support.size
        assert not set(support.flat) & set(query)
        assert (owner[support] == classes[:, None]).all()
        assert len(set(classes)) == len(classes)
        assert ((owner[query] == classes[target]) == (target != STRANGER)).all()


def test_a_seed_fixes_the_stream_from_any_step():
    table, _ = numbered([3, 8, 8, 20])

    def stream(seed, start):
        batches = map(Batcher(table, [1, 2, 5], 3, 2, seed=seed).batch, range(start, 30))
        return [(b.shots, b.support.tolist(), b.query.tolist()) for b in batches]

    assert stream(0, 0)[10:] == stream(0, 10) != stream(1, 10)
    assert {shots for shots, *_ in stream(0, 0)} == {1, 2, 5}
    assert all(np.shape(support)[2] == shots for shots, support, _ in stream(0, 0))


def test_a_small_class_serves_at_the_counts_that_it_can_fill():
    table, owner = numbered([1, 3, 20, 20])
    batches = map(Batcher(table, [1, 2, 3], 2, 1).indices, range(200))
    served = {(index, b.shots) for b in batches for index in owner[b.support].flat}
    assert served == {(1, 1), (1, 2)} | {(index, n) for index in (2, 3) for n in (1, 2, 3)}


def test_every_image_takes_both_roles_with_no_bias_to_neighbours():
    batch = Batcher(numbered([6, 6])[0], [1], 2, 1, tasks=6000).indices(0)
    pairs = np.zeros((12, 12))
    np.add.at(pairs, (batch.support.ravel(), batch.query.ravel()), 1)
    assert pairs[:6, :6][~np.eye(6, dtype=bool)] == pytest.approx(200, rel=0.25)


def test_an_impossible_count_says_what_would_work():
    with pytest.raises(DynfewError, match="at most 3 shot"):
        Batcher(numbered([2, 4, 9])[0], [1, 5], 2, 1)


def test_unequal_episodes_keep_support_query_and_strangers_apart():
    table, owner = numbered([2, 3, 9, 9, 30, 1])
    for episode in unequal_episodes(table, 3, range(1, 21), 4, 50, seed=0, strangers=5):
        support, query = episode.support, episode.query
        classes = owner[support[np.searchsorted(episode.owners, range(3))]]
        assert not set(support) & set(query)
        assert (owner[query[:-5]] == classes[episode.target[:-5]]).all()
        assert not set(owner[query[-5:]]) & set(classes)
