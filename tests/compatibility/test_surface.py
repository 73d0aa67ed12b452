from tests.compatibility import surface


def test_the_public_surface_is_as_recorded():
    recorded, present = set(surface.RECORD.read_text().splitlines()), set(surface.lines())
    assert not recorded - present, "Programs depend on these, so they must keep working."
    assert not present - recorded, "If these are to be kept for ever, run `python -m tests.compatibility.surface`."
