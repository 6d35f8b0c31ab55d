"""One process prefills a prompt and stores its KV cache. Another loads it, and decodes.

The cache is stored in blocks of tokens, each under a hash of all the tokens up to its end, so that
prompts with the same start share blocks. A block's bytes lie in every layer and head of the
model's tensors, and move from and to there with no copy. It needs torch and transformers.

    python examples/kv_cache.py
"""

from __future__ import annotations

import argparse
import hashlib
import json
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pydoc_data.topics import topics
from typing import TYPE_CHECKING, Any

import tensorferry

if TYPE_CHECKING:
    from torch import Tensor

BLOCK_TOKENS = 32
PARTITION = "kv"


class Engine:
    """A model, a prompt and a connection to the store."""

    def __init__(self, address: str, options: argparse.Namespace) -> None:
        import torch
        import transformers

        torch.set_grad_enabled(False)
        self.options = options
        self.model = transformers.AutoModelForCausalLM.from_pretrained(options.model).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
        text = self.tokenizer(
            topics["execmodel"], truncation=True, max_length=options.prompt_tokens
        )
        self.prompt: list[int] = text.input_ids
        most = self.model.config.max_position_embeddings - options.new_tokens
        if len(self.prompt) > most:
            raise SystemExit(f"this model has room for a prompt of {most} tokens")
        self.client = tensorferry.connect(address, transport=options.transport)
        self.client.make_cache(PARTITION)
        # One token shows the dtype and shape of the model's cache.
        self.sample = tensors_of(self.forward([0], None)[1])

    def forward(self, tokens: list[int], cache: Any) -> tuple[Tensor, Any]:
        """The logits of the next token, and the cache with `tokens` added."""
        import torch

        output = self.model(torch.tensor([tokens]), past_key_values=cache, logits_to_keep=1)
        return output.logits[0, -1], output.past_key_values

    def decode(self, logits: Tensor, cache: Any) -> list[int]:
        tokens = [int(logits.argmax())]
        while len(tokens) < self.options.new_tokens:
            logits, cache = self.forward(tokens[-1:], cache)
            tokens.append(int(logits.argmax()))
        return tokens

    def block_keys(self) -> list[str]:
        """The last token is always computed, since its logits are not stored."""
        keys, digest = [], hashlib.sha256(self.options.model.encode())
        for end in range(BLOCK_TOKENS, len(self.prompt), BLOCK_TOKENS):
            digest.update(repr(self.prompt[end - BLOCK_TOKENS : end]).encode())
            keys.append(digest.hexdigest())
        return keys

    def store(self, cache: Any) -> None:
        keys, tensors = self.block_keys(), [tensor.contiguous() for tensor in tensors_of(cache)]
        self.client.put_from(keys, *blocks_of(tensors, len(keys)), partition=PARTITION)

    def prefill_from_store(self) -> tuple[Tensor, Any, int]:
        """Loads the blocks up to the first miss, and computes the rest. Also counts the hit."""
        from transformers import DynamicCache

        keys = self.block_keys()
        shapes = [(1, it.shape[1], len(keys) * BLOCK_TOKENS, it.shape[3]) for it in self.sample]
        tensors = [it.new_empty(shape) for it, shape in zip(self.sample, shapes, strict=True)]
        sizes = self.client.get_into(keys, *blocks_of(tensors, len(keys)), partition=PARTITION)
        hit = [*sizes, None].index(None) * BLOCK_TOKENS
        cache = DynamicCache()
        for layer, (k, v) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
            cache.update(k[:, :, :hit], v[:, :, :hit], layer)
        return *self.forward(self.prompt[hit:], cache), hit


def tensors_of(cache: Any) -> list[Tensor]:
    """Each layer's keys and values, as [1, heads, tokens, size]."""
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def blocks_of(tensors: Iterable[Tensor], count: int) -> tuple[list[list[int]], list[list[int]]]:
    """The addresses and sizes of each block: one buffer in each head of each tensor."""
    heads = [head for tensor in tensors for head in tensor[0]]
    starts = [(head.data_ptr(), BLOCK_TOKENS * head.shape[1] * head.itemsize) for head in heads]
    addresses = [[start + block * size for start, size in starts] for block in range(count)]
    return addresses, [[size for _, size in starts]] * count


def prefill(address: str, options: argparse.Namespace) -> tuple[list[float], list[int]]:
    """Stores the prompt's cache, and goes on to decode as a single process would."""
    engine = Engine(address, options)
    with engine.client:
        logits, cache = engine.forward(engine.prompt, None)
        engine.store(cache)
        return logits.tolist(), engine.decode(logits, cache)


def decode(address: str, options: argparse.Namespace, expected: list[float]) -> dict[str, Any]:
    engine = Engine(address, options)

    def seconds(first_token: Callable[[], object]) -> float:
        started = time.perf_counter()
        first_token()
        return time.perf_counter() - started

    with engine.client:
        logits, cache, hit = engine.prefill_from_store()
        decoded = engine.decode(logits, cache)
        ways = (engine.prefill_from_store, lambda: engine.forward(engine.prompt, None))
        times = [[seconds(way) for way in ways] for _ in range(options.repeats)]
    with_hit, without = map(statistics.median, zip(*times, strict=True))
    return {
        "prompt_tokens": len(engine.prompt),
        "tokens_from_the_cache": hit,
        "first_token_seconds": {"with_the_hit": with_hit, "without": without},
        "largest_difference_in_logits": float((logits - logits.new_tensor(expected)).abs().max()),
        "decoded": decoded,
        "text": engine.tokenizer.decode(decoded),
    }


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--prompt-tokens", type=positive, default=1000)
    parser.add_argument("--new-tokens", type=positive, default=20)
    parser.add_argument("--transport", default="auto", choices=["auto", "shm", "zmq"])
    parser.add_argument("--repeats", type=positive, default=5, help="timings for each median")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    with tensorferry.Node.serve(memory="1GiB") as node:
        logits, expected = in_new_process(prefill, node.address, options)
        report = in_new_process(decode, node.address, options, logits)
    is_same = report["decoded"] == expected
    if options.json:
        print(json.dumps({**report, "expected": expected}))
    else:
        with_hit, without = report["first_token_seconds"].values()
        print(f"loaded {report['tokens_from_the_cache']} of {report['prompt_tokens']} tokens")
        print(f"first token: {with_hit * 1e3:.0f} ms with the hit, {without * 1e3:.0f} ms without")
        print(f"decoded {report['text']!r}")
        print("a single process decodes", "the same" if is_same else "OTHER TOKENS")
    return 0 if is_same else 1


if __name__ == "__main__":
    sys.exit(main())
