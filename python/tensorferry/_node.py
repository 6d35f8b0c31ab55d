"""A node that runs on threads of this process."""

from __future__ import annotations

import os

from . import _native
from ._calls import token_or_default


class Node:
    """A running node. It stops on `close`, or with the process."""

    def __init__(self, native: _native.Node) -> None:
        self._native = native

    @classmethod
    def serve(
        cls,
        *,
        memory: int | str | None = None,
        units: int = 1,
        listen: str = "127.0.0.1:0",
        token: str | None = None,
        http: str | None = None,
    ) -> Node:
        """Starts a whole cluster: a controller, and `units` storage units that share `memory`.

        `memory` is bytes or a size such as `"4GiB"`. It defaults to half of what the machine or
        container has free, and is committed only a little ahead of use. Any `listen` address but
        loopback needs a token. `http` is the address for metrics.
        """
        token = token_or_default(token)
        node = cls(_native.Node.serve(_size(memory), units, listen, token, http))
        return node._once_known_to(node.address, token)

    @classmethod
    def join(
        cls,
        address: str,
        *,
        memory: int | str | None = None,
        units: int = 1,
        listen: str | None = None,
        token: str | None = None,
    ) -> Node:
        """Lends `memory` to the cluster at `address`. Its rows move away on `close`.

        It listens by default on a free port of the interface that leads to `address`.
        """
        token = token_or_default(token)
        node = cls(_native.Node.join(address, _size(memory), units, listen, token))
        return node._once_known_to(address, token)

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], name: str, *, token: str | None = None
    ) -> Node:
        """Starts the node called `name` in a deployment file."""
        deployment, its_token, _ = _native.read_deployment(os.fspath(path))
        return cls(_native.Node.from_json(deployment, name, token or its_token))

    def _once_known_to(self, controller: str, token: str | None) -> Node:
        try:
            _native.await_units(controller, token, self._native.units).wait()
        except BaseException:
            self.close(drain=False)
            raise
        return self

    @property
    def address(self) -> str:
        """Where peers reach this node."""
        return self._native.address

    @property
    def http_address(self) -> str | None:
        """Where it serves `/metrics`, as `host:port`."""
        return self._native.http_address

    def close(self, *, drain: bool = True) -> None:
        """Stops the node and frees its memory. In a forked child it does nothing.

        With `drain`, a node that joined first moves its rows to units with room.
        """
        self._native.close(drain)

    def __enter__(self) -> Node:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tensorferry.Node at {self.address}>"


def _size(memory: int | str | None) -> str | None:
    return None if memory is None else str(memory)


def join_host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
