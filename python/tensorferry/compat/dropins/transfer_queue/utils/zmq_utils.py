"""The address of a cluster, as it appears in the config that `init` returns."""

from typing import Any

from .._replaced import refuse
from .enum_utils import Role


class ZMQServerInfo:
    """Where a node listens. Every name in `ports` has the same port."""

    # Travels with a pickle, and is left out of everything that might be logged.
    _token: str | None = None

    def __init__(self, role: Role, id: str, ip: str, ports: dict[str, int]) -> None:
        self.role = role
        self.id = id
        self.ip = ip
        self.ports = ports

    def to_addr(self, port_name: str) -> str:
        host = f"[{self.ip}]" if ":" in self.ip else self.ip
        return f"tcp://{host}:{self.ports[port_name]}"

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("role", "id", "ip", "ports")}

    def __repr__(self) -> str:
        return f"ZMQServerInfo({self.to_dict()})"


def __getattr__(name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(name)
    refuse(f"{__name__}.{name}")
