"""Messages between the processes: a JSON object, then optional raw bytes."""

import json
import socket
import struct
from typing import Any

Message = dict[str, Any]

_LENGTHS = struct.Struct("<II")


def send(link: socket.socket, message: Message, payload: bytes | memoryview = b"") -> None:
    text = json.dumps(message).encode()
    link.sendall(_LENGTHS.pack(len(text), len(payload)) + text)
    if len(payload):
        link.sendall(payload)


def receive(link: socket.socket, without: str = "") -> tuple[Message, bytearray]:
    """The next message and its payload. Raises ConnectionError if the other end is gone.

    `without` is taken out of all its strings.
    """
    text_length, payload_length = _LENGTHS.unpack(_read(link, _LENGTHS.size))
    text = _read(link, text_length)
    if without:
        text = text.replace(json.dumps(without)[1:-1].encode(), b"")
    return json.loads(text), _read(link, payload_length)


def _read(link: socket.socket, length: int) -> bytearray:
    data = bytearray(length)
    rest = memoryview(data)
    while len(rest):
        count = link.recv_into(rest)
        if not count:
            raise ConnectionError("the other process closed the connection")
        rest = rest[count:]
    return data
