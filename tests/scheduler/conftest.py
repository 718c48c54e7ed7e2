from contextlib import ExitStack, closing

import pytest

from tests.scheduler.support import Cluster, Stores


@pytest.fixture(scope="session")
def installs():
    """By server: tables and stores that tests take turns with, since making them is slow."""
    return {}


def new_stores(stack, server):
    return stack.enter_context(closing(Stores(stack.enter_context(server.database()))))


def lend(request, installs, server):
    """A test marked `own_tables` gets new ones, to alter or to fill."""
    with ExitStack() as stack:
        if request.node.get_closest_marker("own_tables"):
            stores = new_stores(stack, server)
        else:
            if server not in installs:
                installs[server] = new_stores(server.lasting, server)
                installs[server].database.keep_statements()
                installs[server].keep_connections()
            stores = installs[server]
        yield stack.enter_context(closing(Cluster(stores.database, stores)))


@pytest.fixture
def cluster(request, installs, server):
    yield from lend(request, installs, server)


@pytest.fixture
def postgres_cluster(request, installs, postgres_server):
    yield from lend(request, installs, postgres_server)


@pytest.fixture
def scheduler(cluster):
    return cluster.node()


@pytest.fixture
def clock(cluster):
    return cluster.clock


@pytest.fixture
def gate(cluster):
    return cluster.gate()
