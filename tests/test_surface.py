"""Nothing public disappears, and nothing becomes public by accident."""

import surface

ADVICE = "if the change is meant, run: python tests/surface.py"


def test_all_that_was_released_is_still_there():
    assert sorted(surface.pinned() - surface.promises()) == []


def test_nothing_else_is_public():
    assert sorted(surface.promises() - surface.pinned()) == [], ADVICE


def test_the_reference_is_up_to_date():
    assert surface.PAGE.read_text("utf-8") == surface.page(), ADVICE
