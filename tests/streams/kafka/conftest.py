import pytest


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    from tests.streams.kafka.servers import apicurio

    with apicurio(tmp_path_factory.mktemp("registry")) as url:
        yield url
