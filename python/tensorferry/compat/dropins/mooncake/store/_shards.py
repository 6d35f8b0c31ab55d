"""The calls that cut a tensor into one object for each tensor-parallel rank."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._calls import Config, text
from ._codes import INVALID_PARAMS, logger
from ._tensor_format import Shard, is_storable
from ._tensors import Tensors, tensor_at

if TYPE_CHECKING:
    from torch import Tensor


class Shards(Tensors):
    """A write stores every rank's shard, whatever its `tp_rank`. A read gives that rank's."""

    def put_tensor_with_tp(
        self, key: str, tensor: Tensor, tp_rank: int = 0, tp_size: int = 1, split_dim: int = 0
    ) -> int:
        """Stores `tp_size` equal shards of a tensor, each as `KEY_tp_RANK`."""
        return self.pub_tensor_with_tp(key, tensor, None, tp_rank, tp_size, split_dim)

    def pub_tensor_with_tp(
        self,
        key: str,
        tensor: Tensor,
        config: Config = None,
        tp_rank: int = 0,
        tp_size: int = 1,
        split_dim: int = 0,
    ) -> int:
        """`put_tensor_with_tp` with options."""
        return self._write_shards([key], [tensor], config, tp_size, split_dim)[0]

    def batch_put_tensor_with_tp(
        self,
        base_keys: list[str],
        tensors_list: list[Tensor],
        tp_rank: int = 0,
        tp_size: int = 1,
        split_dim: int = 0,
    ) -> list[int]:
        """`put_tensor_with_tp` for each key, with a code for each."""
        return self._write_shards(base_keys, tensors_list, None, tp_size, split_dim)

    def batch_pub_tensor_with_tp(
        self,
        base_keys: list[str],
        tensors_list: list[Tensor],
        config: Config = None,
        tp_rank: int = 0,
        tp_size: int = 1,
        split_dim: int = 0,
    ) -> list[int]:
        """`batch_put_tensor_with_tp` with options."""
        return self._write_shards(base_keys, tensors_list, config, tp_size, split_dim)

    def put_tensor_with_tp_from(
        self,
        key: str,
        buffer_ptr: int,
        size: int,
        tp_rank: int = 0,
        tp_size: int = 1,
        split_dim: int = 0,
    ) -> int:
        """`put_tensor_with_tp` of a tensor that lies as for `put_tensor_from`."""
        return self._write_shards([key], [tensor_at(buffer_ptr, size)], None, tp_size, split_dim)[0]

    def batch_put_tensor_with_tp_from(
        self,
        base_keys: list[str],
        buffer_ptrs: list[int],
        sizes: list[int],
        tp_rank: int = 0,
        tp_size: int = 1,
        split_dim: int = 0,
    ) -> list[int]:
        """`put_tensor_with_tp_from` for each key, with a code for each."""
        tensors = list(map(tensor_at, buffer_ptrs, sizes)) if len(buffer_ptrs) == len(sizes) else []
        return self._write_shards(base_keys, tensors, None, tp_size, split_dim)

    def get_tensor_with_tp(
        self, key: str, tp_rank: int = 0, tp_size: int = 1, split_dim: int = 0
    ) -> Tensor | None:
        """`get_tensor` of one rank's shard."""
        return self.get_tensor(_shard_key(key, tp_rank, tp_size))

    def batch_get_tensor_with_tp(
        self, base_keys: list[str], tp_rank: int = 0, tp_size: int = 1
    ) -> list[Tensor | None]:
        """`get_tensor_with_tp` for each key."""
        return self.batch_get_tensor([_shard_key(key, tp_rank, tp_size) for key in base_keys])

    def get_tensor_with_tp_into(
        self,
        key: str,
        buffer_ptr: int,
        size: int,
        tp_rank: int = 0,
        tp_size: int = 1,
        split_dim: int = 0,
    ) -> Tensor | None:
        """`get_tensor_into` of one rank's shard."""
        return self.get_tensor_into(_shard_key(key, tp_rank, tp_size), buffer_ptr, size)

    def batch_get_tensor_with_tp_into(
        self,
        base_keys: list[str],
        buffer_ptrs: list[int],
        sizes: list[int],
        tp_rank: int = 0,
        tp_size: int = 1,
    ) -> list[Tensor | None]:
        """`get_tensor_with_tp_into` for each key."""
        keys = [_shard_key(key, tp_rank, tp_size) for key in base_keys]
        return self.batch_get_tensor_into(keys, buffer_ptrs, sizes)

    def _write_shards(
        self, keys: Sequence[str], tensors: Sequence[Any], config: Config, count: int, axis: int
    ) -> list[int]:
        if count <= 1 or len(keys) != len(tensors):
            return self._write_tensors(keys, tensors, config, replace=False)
        valid = [at for at, tensor in enumerate(tensors) if _can_split(tensor, count, axis)]
        places = [(at, rank) for at in valid for rank in range(count)]
        codes = self._write_tensors(
            [_shard_key(keys[at], rank, count) for at, rank in places],
            [shard for at in valid for shard in tensors[at].tensor_split(count, axis)],
            config,
            replace=False,
            shards=[Shard(rank, count, axis, tuple(tensors[at].shape)) for at, rank in places],
        )
        worst = {at: min(codes[n * count : (n + 1) * count]) for n, at in enumerate(valid)}
        return [worst.get(at, INVALID_PARAMS) for at in range(len(keys))]


def _shard_key(key: str, rank: int, count: int) -> str:
    return f"{text(key)}_tp_{rank}" if count > 1 else key


def _can_split(tensor: Any, count: int, axis: int) -> bool:
    if not is_storable(tensor):
        return False
    if not (is_even := 0 <= axis < tensor.ndim and tensor.shape[axis] % count == 0):
        logger.error(
            "tensorferry: %s has no %d equal shards on axis %d", list(tensor.shape), count, axis
        )
    return bool(is_even)
