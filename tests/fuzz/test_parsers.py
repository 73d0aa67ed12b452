"""The fuzzers' targets on their seeds, spliced with any text."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.fuzz.targets import SEEDS, targets


@pytest.mark.parametrize("name", SEEDS)
def test_no_text_upsets_a_parser(name):
    with targets() as target:

        @given(st.sampled_from(SEEDS[name]), st.integers(0, 100), st.integers(0, 3), st.text(max_size=4))
        @example(SEEDS[name][0], 0, 0, "\x1c")
        def check(seed, start, cut, text):
            start %= len(seed) + 1
            target[name](seed[:start] + text + seed[start + cut :])

        check()
