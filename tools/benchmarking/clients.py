"""HTTP clients for the load benchmark. They are bare sockets, as they share their cores with the server."""

import asyncio
import json
import random
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

LOOPBACK = "127.0.0.1"


@dataclass
class Load:
    """Each client sends one line, waits for its answer, and sends the next."""

    port: int
    lines: Sequence[str]
    expected: Sequence[str]
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    different: int = 0  # answers that are not the expected one
    lost: int = 0  # valid requests without an answer
    nuisances: Counter[str] = field(default_factory=Counter)
    _sent: int = 0

    async def run(self, clients: int, seconds: float, nuisances: int = 0) -> None:
        started = time.perf_counter()
        await asyncio.gather(
            *(self._behave(started + seconds) for _ in range(clients)),
            *(self._misbehave(started + seconds, random.Random(seed)) for seed in range(nuisances)),
        )
        self.seconds += time.perf_counter() - started

    async def _behave(self, end: float) -> None:
        reader, writer = await asyncio.open_connection(LOOPBACK, self.port)
        while (started := time.perf_counter()) < end:
            number, self._sent = self._sent % len(self.lines), self._sent + 1
            try:
                writer.write(_request(_body(self.lines[number])))
                _, reply = await asyncio.wait_for(_reply(reader), 120)
                self.different += json.loads(reply)[0][0]["tgt"] != self.expected[number]
                self.latencies.append(time.perf_counter() - started)
            except (OSError, EOFError, LookupError, ValueError):
                self.lost += 1
                writer.close()
                reader, writer = await asyncio.open_connection(LOOPBACK, self.port)
        writer.close()

    async def _misbehave(self, end: float, rng: random.Random) -> None:
        while time.perf_counter() < end:
            valid = _request(_body(rng.choice(self.lines)))
            leaving = {"leaves in the body": valid[:-9], "leaves before the answer": valid}
            staying = {
                "random bytes": _request(rng.randbytes(rng.randrange(2000))),
                "wrong JSON": _request(b'[{"src": 1}]'),
                "unknown model": _request(json.dumps([{"src": "a", "id": rng.randrange(1, 10**9)}]).encode()),
                "long line": _request(_body("a " * 20000)),
                "huge body": _request(b"", length=10**10),
            }
            kind, request = rng.choice([*leaving.items(), *staying.items()])
            reader, writer = await asyncio.open_connection(LOOPBACK, self.port)
            writer.write(request)
            if kind in staying:
                kind += f": {(await _reply(reader))[0]}"
            await asyncio.sleep(rng.uniform(0, 0.1))
            writer.transport.abort()
            self.nuisances[kind] += 1


def _body(line: str) -> bytes:
    return json.dumps([{"id": 0, "src": line}]).encode()


def _request(body: bytes, length: int | None = None) -> bytes:
    head = f"POST /translator/translate HTTP/1.1\r\nHost: {LOOPBACK}\r\nContent-Length: {length or len(body)}"
    return f"{head}\r\nContent-Type: application/json\r\n\r\n".encode() + body


async def _reply(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.findall(rb"(?i)content-length: (\d+)", head)[0]
    return int(head.split()[1]), await reader.readexactly(int(length))
