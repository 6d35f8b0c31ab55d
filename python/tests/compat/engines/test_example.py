"""The example that hands a real model's KV cache from one process to another."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[4] / "examples/kv_cache.py"


@pytest.mark.timeout(300)
def test_a_process_that_loads_the_cache_decodes_what_a_single_process_does():
    command = [sys.executable, EXAMPLE, "--prompt-tokens", "200", "--repeats", "1", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr[-4000:]
    report = json.loads(done.stdout)
    assert report["tokens_from_the_cache"] == 192
    assert report["decoded"] == report["expected"] and len(set(report["expected"])) > 5
    assert report["largest_difference_in_logits"] < 0.01
