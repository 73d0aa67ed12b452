import pytest


@pytest.fixture
def tenant(line_server):
    """A connection of a tenant that has no jobs yet."""
    name, key = line_server.new_tenant()
    wire = line_server.connect(key)
    wire.name, wire.key = name, key
    return wire


@pytest.fixture
def stranger(line_server):
    return line_server.connect(line_server.new_tenant()[1])


@pytest.fixture
def admin(line_server):
    return line_server.connect(line_server.key)
