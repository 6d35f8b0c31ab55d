"""Puts with a `data_parser`, which turns references, such as URLs, into the data to store."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

import tensorferry

from ..metadata._common import even_parts, pick
from . import columns
from .link import Link

Parser = Callable[[Any], Any]


def put(
    link: Link,
    parser: Parser,
    data: Mapping[str, Any],
    partition: str,
    keys: list[str] | None,
    ids: list[int] | None,
    tags: list[dict[str, Any]] | None,
) -> tensorferry.Rows:
    """It blocks: the parser is the user's code, and may take long."""
    fields = columns.indexable(data)
    nodes = _storage_nodes(link)
    if len(nodes) < 2:
        return link.client.put(
            _parsed(parser, fields),
            keys=keys,
            ids=ids,
            tags=tags,
            partition=partition,
            describe=True,
        )

    # The rows are made first, so that their ids follow the batch and not the tasks' speed.
    if keys is not None:
        ids = link.client.put(keys=keys, tags=[{}] * len(keys), partition=partition).ids
    elif ids is None:
        count = len(next(iter(fields.values())))
        ids = list(link.client.reserve(count, partition=partition))
    # Starting at another node for each batch spreads one-row puts too.
    first = ids[0] % len(nodes)
    parts = zip(nodes[first:] + nodes[:first], even_parts(len(ids), len(nodes)), strict=True)
    _run_on_nodes(
        {
            node: (
                link,
                parser,
                columns.rows_at(fields, list(part)),
                partition,
                pick(ids, part),
                tags and pick(tags, part),
            )
            for node, part in parts
            if part
        }
    )
    return link.client.describe(ids=ids, partition=partition)


def _storage_nodes(link: Link) -> tuple[str, ...]:
    if "ray" not in sys.modules or not sys.modules["ray"].is_initialized():
        return ()
    from tensorferry import ray as on_ray

    cluster = on_ray.find()
    return cluster.storage_nodes if cluster and cluster.address == link.address else ()


def _run_on_nodes(arguments: dict[str, tuple[Any, ...]]) -> None:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # A parser need not be safe to run twice.
    task = ray.remote(num_cpus=0, max_retries=0)(_parse_and_put)
    running = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
            *given
        )
        for node, given in arguments.items()
    ]
    ray.wait(running, num_returns=len(running))
    try:
        ray.get(running)
    except ray.exceptions.RayError as error:
        raise RuntimeError(f"data_parser failed on a storage node: {error}") from error


def _parse_and_put(
    link: Link,
    parser: Parser,
    fields: dict[str, Any],
    partition: str,
    ids: list[int],
    tags: list[dict[str, Any]] | None,
) -> None:
    try:
        link.client.put(_parsed(parser, fields), ids=ids, tags=tags, partition=partition)
    finally:
        link.close()


def _parsed(parser: Parser, fields: dict[str, Any]) -> dict[str, Any]:
    if not callable(parser):
        raise RuntimeError(f"data_parser must be callable, not a {type(parser).__name__}")
    before = _lengths(fields)
    # Parsers may work in place, and the caller's tensors must not change.
    copies = {
        name: column.clone() if hasattr(column, "clone") else column
        for name, column in fields.items()
    }
    try:
        parsed = parser(copies)
    except Exception as error:
        raise RuntimeError(f"data_parser failed: {type(error).__name__}: {error}") from error
    if not isinstance(parsed, dict):
        raise RuntimeError(f"data_parser must return a dict, not a {type(parsed).__name__}")
    if (after := _lengths(parsed)) != before:
        raise RuntimeError(f"data_parser must keep the fields and row counts {before}, not {after}")
    return parsed


def _lengths(fields: dict[str, Any]) -> dict[str, int | None]:
    def length(column: Any) -> int | None:
        try:
            return int(column.size(0) if getattr(column, "is_nested", False) else len(column))
        except TypeError:
            return None

    return {name: length(column) for name, column in fields.items()}
