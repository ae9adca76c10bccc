"""Nothing public disappears by accident, and nothing becomes public so."""

from tests import surface

ADVICE = "if the change is meant, run: python -m tests.surface"


def test_nothing_is_gone_unnoticed():
    assert sorted(surface.pinned() - surface.promises()) == [], ADVICE


def test_nothing_else_is_public():
    assert sorted(surface.promises() - surface.pinned()) == [], ADVICE


def test_the_reference_is_up_to_date():
    assert surface.PAGE.read_text("utf-8") == surface.page(), ADVICE
