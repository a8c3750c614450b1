import pytest

from curation.commands.review import open_session


@pytest.fixture
def session(clean_planted):
    return open_session(clean_planted().run.out)


@pytest.fixture
def fates():
    """A function that gives each key's identity in a session's result."""
    return lambda session: dict(session.catalog.results.label_map.select("key", "identity").collect().iter_rows())
