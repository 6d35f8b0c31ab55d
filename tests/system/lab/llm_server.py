"""An ASGI application that answers as an OpenAI-style server does. uvicorn runs it.

It appends each request's id to `requests.log`. The body says how to answer: `tokens`, the seconds
before the `first` and `between` them, and `fail_every`, for an error in the middle of a stream.
"""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

Message = dict[str, Any]
numbers = itertools.count(1)


async def app(
    scope: Message,
    receive: Callable[[], Awaitable[Message]],
    send: Callable[[Message], Awaitable[None]],
) -> None:
    with Path("requests.log").open("ab") as log:
        log.write(dict(scope["headers"])[b"x-request-id"] + b"\n")
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body", False)
    asked, number = json.loads(body), next(numbers)

    async def event(data: Message) -> None:
        text = f"data: {json.dumps(data)}\n\n"
        await send({"type": "http.response.body", "body": text.encode(), "more_body": True})

    headers = [(b"content-type", b"text/event-stream; charset=utf-8")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await event({"choices": [{"delta": {"role": "assistant", "content": ""}}]})
    for token in range(asked.get("tokens", 1)):
        await asyncio.sleep(asked.get("between" if token else "first", 0))
        await event({"choices": [{"delta": {"content": "word"}}]})
        if "fail_every" in asked and number % asked["fail_every"] == 0:
            await event({"error": {"message": "CUDA out of memory"}})
            break
    await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})
