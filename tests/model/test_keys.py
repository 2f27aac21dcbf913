from hypothesis import given, settings
from hypothesis import strategies as st

from raftstore.model.keys import is_under, outermost, overlap, spans
from raftstore.model.rights import Rights

# Segments that sort on either side of a slash, and at the ends of Unicode.
keys = st.lists(st.sampled_from(["a", "a-", "a0", "a ", "b", "\U0010ffff"]), min_size=1, max_size=3).map(
    "/".join
)
prefixes = st.lists(keys | st.just(""), max_size=3).map(tuple)
rights = st.builds(Rights, prefixes, prefixes, st.booleans(), st.booleans(), st.booleans())
seeded = settings(derandomize=True, database=None, deadline=None)


def covers(prefixes, key):
    return any(is_under(key, prefix) for prefix in prefixes)


@seeded
@given(prefixes, st.none() | keys, st.sets(keys, min_size=10))
def test_spans_hold_the_keys_under_the_prefixes_once_and_in_order(given, after, present):
    ordered = sorted(present, key=str.encode)

    found = [key for low, high in spans(given, after) for key in ordered if low <= key < high]

    assert found == [key for key in ordered if covers(given, key) and key > (after or "")]


@seeded
@given(prefixes, prefixes, keys)
def test_an_overlap_covers_what_both_sides_do(these, those, key):
    assert covers(overlap(these, those), key) == (covers(these, key) and covers(those, key))
    assert covers(outermost(these), key) == covers(these, key)


@seeded
@given(rights, rights, keys)
def test_narrowed_rights_allow_exactly_what_both_do(own, limit, key):
    def allowed(rights):
        return rights.may_read(key), rights.may_write(key), rights.sees_secrets, rights.backs_up, rights.admin

    assert allowed(own.within(limit)) == tuple(map(min, allowed(own), allowed(limit)))
