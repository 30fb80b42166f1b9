import pytest

from tests.kit import Provider


@pytest.fixture
def provider():
    """Unlike the shared fixture, this provider may reject requests without failing the test."""
    with Provider() as scripted_provider:
        yield scripted_provider
