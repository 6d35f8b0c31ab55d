"""The two faces of a client."""

from __future__ import annotations

import asyncio

from . import _cluster, _queue, _store
from ._calls import Connected, Connection, awaitable, blocking
from ._node import Node


class _Face(Connected):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @property
    def address(self) -> str:
        """The address of the controller's node."""
        return self._connection.address

    @property
    def token(self) -> str | None:
        """The token that this client proved."""
        return self._connection.token

    @property
    def node(self) -> Node | None:
        """The local cluster that this client started, and stops when it closes."""
        return self._connection.node

    def register_buffer(self, address: int, size: int) -> None:
        """Says that this memory will be used again and again, so RDMA registers it only once."""
        self._connection.native.register_buffer(address, size)

    def unregister_buffer(self, address: int) -> None:
        """Undoes `register_buffer`. Call it before the memory is freed."""
        self._connection.native.unregister_buffer(address)

    def _close(self) -> None:
        self._connection.native.close()
        if self._connection.node is not None:
            self._connection.node.close()

    def __repr__(self) -> str:
        return f"<tensorferry.{type(self).__name__} of {self.address}>"


class Client(_Face):
    """A connection to a cluster, from `connect` or `start`. Any number of threads may share it."""

    put = blocking(_store.put)
    put_row = blocking(_store.put_row)
    get = blocking(_store.get)
    get_row = blocking(_store.get_row)
    describe = blocking(_store.describe)
    reserve = blocking(_store.reserve)
    clear = blocking(_store.clear)
    clear_partition = blocking(_store.clear_partition)
    put_from = blocking(_store.put_from)
    get_into = blocking(_store.get_into)
    list = blocking(_queue.list_rows)
    partitions = blocking(_queue.partitions)
    take = blocking(_queue.take)
    take_rows = blocking(_queue.take_rows)
    ready = blocking(_queue.ready)
    claim = blocking(_queue.claim)
    progress = blocking(_queue.progress)
    reset = blocking(_queue.reset)
    save_checkpoint = blocking(_cluster.save_checkpoint)
    load_checkpoint = blocking(_cluster.load_checkpoint)
    status = blocking(_cluster.status)

    @property
    def aio(self) -> AsyncClient:
        """The same connection, with `async` methods."""
        return AsyncClient(self._connection)

    def close(self) -> None:
        """Ends the session, which gives back its leases. Results stay valid."""
        self._close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Face):
    """`Client` with `async` methods. Any number of event loops may share it."""

    put = awaitable(_store.put)
    put_row = awaitable(_store.put_row)
    get = awaitable(_store.get)
    get_row = awaitable(_store.get_row)
    describe = awaitable(_store.describe)
    reserve = awaitable(_store.reserve)
    clear = awaitable(_store.clear)
    clear_partition = awaitable(_store.clear_partition)
    put_from = awaitable(_store.put_from)
    get_into = awaitable(_store.get_into)
    list = awaitable(_queue.list_rows)
    partitions = awaitable(_queue.partitions)
    take = awaitable(_queue.take)
    take_rows = awaitable(_queue.take_rows)
    ready = awaitable(_queue.ready)
    claim = awaitable(_queue.claim)
    progress = awaitable(_queue.progress)
    reset = awaitable(_queue.reset)
    save_checkpoint = awaitable(_cluster.save_checkpoint)
    load_checkpoint = awaitable(_cluster.load_checkpoint)
    status = awaitable(_cluster.status)

    @property
    def sync(self) -> Client:
        """The same connection, with blocking methods."""
        return Client(self._connection)

    async def close(self) -> None:
        """Ends the session, which gives back its leases. Results stay valid."""
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
