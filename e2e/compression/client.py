"""Follows the script on standard input with websockets, and prints a report. See compression_test.go."""

import asyncio
import contextlib
import json
import sys

import websockets


async def main() -> None:
    script = json.load(sys.stdin)
    messages = []
    async with websockets.connect(script["url"]) as socket:
        for request in script["requests"]:
            await socket.send(request)
        with contextlib.suppress(websockets.ConnectionClosed):
            async for message in socket:
                messages.append(message)
                if len(messages) == script["expect"]:
                    await socket.send(" " * script["oversize"])
    # Where the extensions are kept changed in version 14.
    extensions = getattr(socket, "protocol", socket).extensions
    names = ",".join(extension.name for extension in extensions)
    json.dump({"extensions": names, "messages": messages, "code": socket.close_code}, sys.stdout)


asyncio.run(main())
