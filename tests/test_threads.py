import pytest

from ecam import threads


@pytest.mark.parametrize(("items", "asked", "cores"), [(1, "", 8), (4, "", 4), (40, "", 1), (1, "2", 2)])
def test_threads_share_the_cores_that_no_batch_needs(monkeypatch, items, asked, cores):
    monkeypatch.setattr(threads, "usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert set(threads.in_threads(lambda _: threads.cores_of_thread(), range(items), 2, "")) == {cores}
