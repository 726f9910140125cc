"""TensorBoard's event files. Nodes have no protobuf, and a scalar takes only these few fields of an Event.

A record is its length, that length's checksum, an Event, and the Event's checksum.
"""

import functools
import re
import struct
from collections.abc import Iterator
from typing import IO

from tpi.node.jobs.scalars.curves import Batch, Logged

_HEADER, _FOOTER = 12, 4
_LARGEST = 1 << 16  # A larger record is an image, a histogram or a graph, and is not read.
_AT_ONCE = 4096  # Records.
_FLOAT, _DOUBLE = struct.Struct("<f"), struct.Struct("<d")

# A field's key is its number and its wire type.
_VARINT, _FIXED_64, _BYTES, _FIXED_32 = 0, 1, 2, 5
_WALL_TIME, _STEP, _SUMMARY = 1 << 3 | _FIXED_64, 2 << 3 | _VARINT, 5 << 3 | _BYTES  # Of an Event.
_VALUE = 1 << 3 | _BYTES  # Of a Summary.
_TAG, _SIMPLE_VALUE, _TENSOR, _METADATA = 1 << 3 | _BYTES, 2 << 3 | _FIXED_32, 8 << 3 | _BYTES, 9 << 3 | _BYTES
_PLUGIN = _PLUGIN_NAME = 1 << 3 | _BYTES
_DTYPE, _SHAPE, _CONTENT = 1 << 3 | _VARINT, 2 << 3 | _BYTES, 4 << 3 | _BYTES  # Of a tensor.
_DTYPES = {b"\x01": (_FLOAT, 5 << 3 | _BYTES), b"\x02": (_DOUBLE, 6 << 3 | _BYTES)}  # With the field of their values.

# Nearly every event is a time, a step, and then the same bytes as the tag's last event, up to the value.
_USUAL = re.compile(rb"(?:\x09.{8})?(?:\x10([\x80-\xff]{0,7}[\x00-\x7f]))?(\x2a.{1,250}\x15)(.{4})", re.S)
_PROBE = -1.5
_UNREADABLE = (ValueError, IndexError, struct.error)


def began(file: IO[bytes]) -> float | None:
    """When the file's writer started, or None if it has yet to say."""
    file.seek(0)
    first = file.read(_HEADER + 1 + _DOUBLE.size)
    if len(first) <= _HEADER + _DOUBLE.size or first[_HEADER] != _WALL_TIME:
        return None
    return float(_DOUBLE.unpack_from(first, _HEADER + 1)[0])


def read(file: IO[bytes], offset: int, size: int) -> Iterator[Batch]:
    """The scalars from `offset` on, up to the first record that is not whole."""
    logged, count = list[Logged](), 0
    file.seek(offset)
    while (length := _length(file.read(_HEADER))) is not None and (end := offset + _HEADER + length + _FOOTER) <= size:
        if length > _LARGEST:
            file.seek(end)
        else:
            event, checksum = file.read(length), file.read(_FOOTER)
            # To compute each checksum would take most of the time. What a crash or NFS leaves unwritten is zeros.
            if checksum in (b"", bytes(_FOOTER)) and checksum != _checksum(event):
                break
            if (usual := _USUAL.fullmatch(event)) and (tag := _tag_before_a_value(usual[2])) is not None:
                logged.append((tag, "step", _varint(usual[1] or b"\0", 0)[0], _FLOAT.unpack(usual[3])[0], None))
            else:
                logged += _scalars(event)
        offset, count = end, count + 1
        if count % _AT_ONCE == 0:
            yield logged, offset
            logged = []
    yield logged, offset


@functools.lru_cache(4096)
def _length(header: bytes) -> int | None:
    is_sound = len(header) == _HEADER and header[8:] == _checksum(header[:8])
    return int.from_bytes(header[:8], "little") if is_sound else None


def _checksum(data: bytes) -> bytes:
    """CRC-32C, masked as TFRecord has it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A number, and where it ends."""
    number = 0
    for shift in range(0, 70, 7):
        number |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return number, at
    raise ValueError("a number has no end")


def _fields(message: bytes) -> list[tuple[int, bytes]]:
    """The key and the bytes of each."""
    found, at = [], 0
    while at < len(message):
        key, at = (message[at], at + 1) if message[at] < 0x80 else _varint(message, at)
        if (kind := key & 7) == _BYTES:
            length, at = (message[at], at + 1) if message[at] < 0x80 else _varint(message, at)
            end = at + length
        elif kind == _VARINT:
            end = _varint(message, at)[1]
        elif kind in (_FIXED_64, _FIXED_32):
            end = at + (8 if kind == _FIXED_64 else 4)
        else:
            raise ValueError("a field is of no known type")
        found.append((key, message[at:end]))
        at = end
    return found


def _scalars(event: bytes) -> list[Logged]:
    """None of a damaged event."""
    try:
        fields = dict(_fields(event))
        step = (_varint(fields.get(_STEP, b"\0"), 0)[0] + (1 << 63)) % (1 << 64) - (1 << 63)
        values = [dict(_fields(value)) for key, value in _fields(fields.get(_SUMMARY, b"")) if key == _VALUE]
        return [
            (value[_TAG].decode(errors="replace"), "step", step, number, None)
            for value in values
            if _TAG in value and (number := _number(value)) is not None
        ]
    except _UNREADABLE:
        return []


@functools.lru_cache(4096)
def _tag_before_a_value(summary: bytes) -> str | None:
    """The tag of a summary that lacks only the four bytes of its one scalar."""
    found = _scalars(summary + _FLOAT.pack(_PROBE))
    return found[0][0] if len(found) == 1 and found[0][3] == _PROBE else None


def _number(value: dict[int, bytes]) -> float | None:
    """A Value's number, if it is a scalar. TensorFlow 2 writes those as tensors with no dimensions."""
    if _SIMPLE_VALUE in value:
        return float(_FLOAT.unpack(value[_SIMPLE_VALUE])[0])
    tensor = dict(_fields(value.get(_TENSOR, b"")))
    if tensor.get(_SHAPE) or tensor.get(_DTYPE) not in _DTYPES or not _is_for_scalars(value.get(_METADATA, b"")):
        return None
    form, key = _DTYPES[tensor[_DTYPE]]
    content = tensor.get(_CONTENT) or tensor.get(key, b"")
    return float(form.unpack(content)[0]) if len(content) == form.size else None


@functools.lru_cache(64)
def _is_for_scalars(metadata: bytes) -> bool:
    """Some writers name the plugin only with a tag's first value."""
    plugin = dict(_fields(metadata)).get(_PLUGIN, b"")
    return dict(_fields(plugin)).get(_PLUGIN_NAME, b"scalars") == b"scalars"
