import re
from pathlib import Path

import pytest

import tensorferry

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.parametrize("page", ["transfer-queue.md", "mooncake.md"])
def test_the_example_in_the_docs_runs(page):
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    with tensorferry.Node.serve(memory="16MiB") as master:
        exec(example.replace("127.0.0.1:50051", master.address), {})
