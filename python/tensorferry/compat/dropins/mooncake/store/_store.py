"""`MooncakeDistributedStore`, and its calls that connect and that register memory."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import tensorferry

from . import _settings
from ._codes import INTERNAL_ERROR, INVALID_PARAMS, OK, logger
from ._connection import Connection
from ._lookups import Lookups
from ._reads import Reads
from ._settings import DEFAULT_MASTER, DEFAULT_SEGMENT_BYTES, Settings
from ._shards import Shards
from ._writes import Writes


class MooncakeDistributedStore(Writes, Reads, Lookups, Shards):
    """Byte objects by key. Calls return codes, not exceptions: 0 or a size, or a negative error.

    Any number of threads may share one store, and a process may have several.
    """

    def setup(
        self,
        local_hostname: str | dict[str, Any] = "",
        metadata_server: str = "",
        global_segment_size: int | str = DEFAULT_SEGMENT_BYTES,
        local_buffer_size: int | str = 0,
        protocol: str = "tcp",
        rdma_devices: str = "",
        master_server_addr: str = DEFAULT_MASTER,
        engine: Any = None,
        enable_ssd_offload: bool = False,
        ssd_offload_path: str = "",
        tenant_id: str = "default",
        enable_client_http_server: bool = False,
        client_http_port: int = 9300,
        *,
        config: dict[str, Any] | None = None,
    ) -> int:
        """Connects to the tensorferry controller at `master_server_addr`.

        A `global_segment_size` above zero is lent to the cluster until `close`. The arguments may
        also come as one dict.
        """
        given = local_hostname if isinstance(local_hostname, dict) else config
        if given is None:
            given = {
                "local_hostname": local_hostname,
                "global_segment_size": global_segment_size,
                "protocol": protocol,
                "rdma_devices": rdma_devices,
                "master_server_addr": master_server_addr,
                "enable_ssd_offload": enable_ssd_offload,
                "ssd_offload_path": ssd_offload_path,
                "tenant_id": tenant_id,
                "enable_client_http_server": enable_client_http_server,
            }
        if "local_hostname" not in given:
            logger.error("tensorferry: the store's settings lack local_hostname")
            return INVALID_PARAMS
        return self._open(lambda: _settings.from_arguments(given))

    def setup_dummy(self, mem_pool_size: int, local_buffer_size: int, server_address: str) -> int:
        """Connects to the controller at `server_address`, and lends no memory."""
        transport = os.environ.get("TENSORFERRY_TRANSPORT") or "auto"
        return self._open(lambda: Settings("", server_address, transport, segment=None))

    def close(self) -> int:
        """Disconnects. Objects in this store's segment move to others that have room."""
        connection, self._connection = self._connection, None
        self._why_unusable = type(self)._why_unusable
        if connection is not None:
            connection.close()
        return OK

    def get_hostname(self) -> str:
        """Its segment's `host:port`, for `preferred_segment`. With no segment, `local_hostname`."""
        return self._connection.name if self._connection else ""

    def health_check(self) -> int:
        """0 if the controller answers, 1 before `setup` or after `close`, else 2."""
        if self._connection is None:
            return 1
        return 2 if self._run_or_code(lambda cache: cache.ping()) else 0

    def register_buffer(self, buffer_ptr: int, size: int) -> int:
        """Checks memory once, and registers it with the RDMA device, instead of at each call."""
        return self._run_or_code(lambda cache: cache.register(buffer_ptr, size)) or OK

    def unregister_buffer(self, buffer_ptr: int) -> int:
        """Undoes `register_buffer`. Call it before the memory is freed."""
        return self._run_or_code(lambda cache: cache.unregister(buffer_ptr)) or OK

    def mount_segment(self, *_: Any, **__: Any) -> dict[str, Any]:
        """Always refused. SGLang calls it to lend a GPU's memory."""
        logger.error("tensorferry: only global_segment_size lends memory; no other can be mounted")
        return {"ret": INVALID_PARAMS, "segment_ids": []}

    def _open(self, settings: Callable[[], Settings]) -> int:
        self.close()
        try:
            self._connection = Connection(settings())
        except tensorferry.TensorferryError as error:
            # LMCache does not look at the code, so each later call gives the cause again.
            self._why_unusable = f"the store is not set up: {error}"
            logger.error("tensorferry: %s", self._why_unusable)
            return INTERNAL_ERROR
        return OK
