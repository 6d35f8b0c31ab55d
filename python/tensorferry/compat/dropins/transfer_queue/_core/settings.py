"""The config, and the few settings in it that every client of a cluster must share."""

from __future__ import annotations

import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .. import sampler as samplers
from ..utils.enum_utils import Role
from ..utils.zmq_utils import ZMQServerInfo

_OBJECTS = {"allow_objects": True}
_CONTROLLER_PORT = "request_handle_socket"


@dataclass
class Settings:
    config: dict[str, Any]
    sampler: bytes | None
    """Pickled, so that each task starts from its own copy. None for the controller's own."""
    polling: bool
    expected_rows: int
    layout: Any
    ragged_axes: dict[str, int]
    came_with_cluster: bool = False

    @classmethod
    def of(cls, conf: Any) -> Settings:
        """The defaults, overlaid with an OmegaConf or a dict."""
        defaults = OmegaConf.load(Path(__file__).parents[1] / "config.yaml")
        config = _overlaid(_plain(defaults), _plain(conf or {}))
        controller, own = config["controller"], config["tensorferry"]
        sampler = _sampler(controller["sampler"])
        is_default = type(sampler) is samplers.SequentialSampler
        return cls(
            config,
            sampler=None if is_default else cloudpickle.dumps(sampler),
            polling=bool(controller["polling_mode"]),
            expected_rows=expected_rows_here(),
            layout="stacked" if own["stack_equal_shapes"] else "jagged",
            ragged_axes={name: axis for name, axis in own["ragged_axes"].items() if axis},
        )

    def dump(self) -> bytes:
        data: bytes = cloudpickle.dumps(vars(self))
        return data

    @classmethod
    def load(cls, data: bytes) -> Settings:
        return cls(**pickle.loads(data))

    def config_for(self, address: str, token: str | None) -> DictConfig:
        """What `init` returns: enough to build a client by hand in any process."""
        controller = _server_info(Role.CONTROLLER, _CONTROLLER_PORT, address, token)
        storage = _server_info(Role.STORAGE, "put_get_socket", address, token)
        backend = self.config["backend"]["storage_backend"]
        addresses = {
            "controller": {"zmq_info": controller},
            "backend": {backend: {"zmq_info": {storage.id: storage}}},
        }
        return OmegaConf.create(_overlaid(self.config, addresses), flags=_OBJECTS)


def expected_rows_here() -> int:
    return int(os.environ.get("TQ_PRE_ALLOC_SAMPLE_NUM", "1"))


def address_of(controller: ZMQServerInfo) -> str:
    return controller.to_addr(_CONTROLLER_PORT).removeprefix("tcp://")


def _server_info(role: Role, port_name: str, address: str, token: str | None) -> ZMQServerInfo:
    host, _, port = address.rpartition(":")
    info = ZMQServerInfo(role, "tensorferry", host.strip("[]"), {port_name: int(port)})
    info._token = token
    return info


def _plain(conf: Any) -> Any:
    if isinstance(conf, DictConfig):
        return {key: _entry(conf, key) for key in conf}
    if isinstance(conf, dict):
        return {key: _plain(value) for key, value in conf.items()}
    return OmegaConf.to_container(conf) if OmegaConf.is_list(conf) else conf


def _entry(conf: DictConfig, key: Any) -> Any:
    try:
        return _plain(conf[key])
    except OmegaConfBaseException:
        # Another back end's block may be unfilled, or refer to what this job lacks.
        return None


def _overlaid(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        if not isinstance(base.get(key), dict):
            merged[key] = value
        elif value is not None:
            merged[key] = _overlaid(base[key], value)
    return merged


def _sampler(choice: Any) -> samplers.BaseSampler:
    if isinstance(choice, str):
        names = [name for name in samplers.__all__ if name != "BaseSampler"]
        if choice not in names:
            raise ValueError(f"controller.sampler is {choice!r}; use one of {', '.join(names)}")
        choice = getattr(samplers, choice)
    sampler = choice() if isinstance(choice, type) else choice
    if not isinstance(sampler, samplers.BaseSampler):
        raise TypeError(f"controller.sampler must be a BaseSampler, not {choice!r}")
    return sampler
