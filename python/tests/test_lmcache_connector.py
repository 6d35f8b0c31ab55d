"""The LMCache plug-in by itself. `compat/engines` runs it under LMCache."""

import select

import pytest

import tensorferry
from tensorferry.integrations.lmcache import Connector

MIB = 1 << 20


@pytest.fixture
def node():
    with tensorferry.Node.serve(memory="16MiB") as node:
        yield node


@pytest.fixture(params=["zmq", "shm"])
def connector(node, request):
    connector = Connector(address=node.address, transport=request.param, timeout=5)
    yield connector
    connector.close()


def finish(connector, task):
    assert select.select([connector.event_fd()], [], [], 30)[0]
    [(number, *outcome)] = connector.drain_completions()
    assert number == task and not select.select([connector.event_fd()], [], [], 0)[0]
    return outcome


def results(connector, task):
    is_ok, error, each = finish(connector, task)
    assert is_ok, error
    return each


def views(*values):
    return [memoryview(bytearray(value)) for value in values]


def test_only_a_value_of_the_buffers_size_is_a_hit(connector):
    assert results(connector, connector.submit_batch_set(["a", "b"], views(b"one", b"four")))
    assert results(connector, connector.submit_batch_exists(["b", "c", "b"])) == [True, False, True]
    buffers = views(3, 3, 5, 4)
    loaded = results(connector, connector.submit_batch_get(["a", "b", "b", "c"], buffers))
    assert (loaded, bytes(buffers[0])) == ([True, False, False, False], b"one")
    assert results(connector, connector.submit_batch_delete(["a", "c", "a"])) == [
        True,
        False,
        False,
    ]
    assert results(connector, connector.submit_batch_exists([])) == []


def test_a_task_that_fails_is_completed_with_its_cause_and_a_full_cache_evicts(connector):
    is_ok, error, _ = finish(connector, connector.submit_batch_set(["huge"], views(32 * MIB)))
    assert not is_ok and str(32 * MIB) in error
    for number in range(8):
        results(connector, connector.submit_batch_set([str(number)], views(4 * MIB)))
    assert results(connector, connector.submit_batch_exists(["0", "7"])) == [False, True]


def test_it_goes_on_when_the_cluster_comes_back_empty(connector, node):
    results(connector, connector.submit_batch_set(["old"], views(b"1")))
    node.close()
    with tensorferry.Node.serve(memory="16MiB", listen=node.address, token=node.token):
        results(connector, connector.submit_batch_set(["new"], views(b"2")))
        assert results(connector, connector.submit_batch_exists(["old", "new"])) == [False, True]


def test_a_capacity_bounds_its_own_partition(node):
    connector = Connector(node.address, partition="small", capacity_bytes=2 * MIB)
    for key in "abc":
        results(connector, connector.submit_batch_set([key], views(MIB)))
    connector.close()
    with tensorferry.connect(node.address) as client:
        assert client.list(partition="small").keys == ["b", "c"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"address": None}, "address"), ({"workers": 0}, "workers"), ({"transport": "tcp"}, "tcp")],
)
def test_bad_settings_are_refused_by_name(node, arguments, cause):
    with pytest.raises(tensorferry.InvalidInputError, match=cause):
        Connector(**{"address": node.address, **arguments})
