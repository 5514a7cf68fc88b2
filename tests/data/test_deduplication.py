import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from xf2t.data.deduplication import SeenIds


@given(
    st.lists(st.tuples(st.text("ab", max_size=2), st.sets(st.sampled_from([None, "as", "te"]), min_size=1)))
)
def test_seen_ids_matches_set_of_pairs(additions):
    seen, pairs = SeenIds(), set()
    for identifier, languages in additions:
        added_pairs = {(identifier, language) for language in languages}
        assert seen.add(identifier, languages) == added_pairs.isdisjoint(pairs)
        pairs |= added_pairs


def test_seen_ids_uses_few_bytes_per_id():
    seen, id_count = SeenIds(), 30_000
    assert all(seen.add(f"Q{number}", ["hi"]) for number in range(id_count))
    tracemalloc.start()
    assert all(seen.add(f"P{number}", ["hi", "ta", "en"]) for number in range(id_count))
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated_bytes < 40 * id_count
