"""Parameters and rows in PostgreSQL's binary format. psycopg adapts each value alone, which is too slow for batches."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from psycopg import postgres, pq
from psycopg.abc import Buffer
from psycopg.adapt import Transformer

Row = tuple[Any, ...]

_int32 = struct.Struct("!i").pack
_NULL = _int32(-1)


class Type(NamedTuple):
    oid: int
    array_oid: int
    encode: Callable[[Any], bytes]


def _type(name: str, encode: Callable[[Any], bytes]) -> Type:
    return Type(postgres.types[name].oid, postgres.types[name].array_oid, encode)


TEXT = _type("text", str.encode)
BYTES = _type("bytea", bytes)
INTEGER = _type("int4", _int32)
BIGINT = _type("int8", struct.Struct("!q").pack)
FLOAT = _type("float8", struct.Struct("!d").pack)
BOOLEAN = _type("bool", struct.Struct("!?").pack)
as_json = msgspec.json.Encoder().encode


def array(kind: Type, values: Iterable[Any]) -> bytes:
    column, encode = tuple(values), kind.encode
    header = struct.pack("!5i", 1, 1, kind.oid, len(column), 1)
    # Most columns of a batch hold one value throughout, which is then encoded only once.
    repeats = len(column) if column and column.count(column[0]) == len(column) else 1
    distinct = column[:1] if repeats > 1 else column
    cells = [_NULL if value is None else _int32(len(data := encode(value))) + data for value in distinct]
    return header + b"".join(cells) * repeats


def columns(kinds: Sequence[Type], rows: Sequence[Row]) -> bytes | None:
    """Encode rows as one composite value that has an array for each column. Return `None` for no rows."""
    if not rows:
        return None
    parts = [_int32(len(kinds))]
    for kind, column in zip(kinds, zip(*rows, strict=True), strict=True):
        data = array(kind, column)
        parts += _int32(kind.array_oid), _int32(len(data)), data
    return b"".join(parts)


def read_rows(result: pq.abc.PGresult) -> list[Row]:
    """Decode a result. A value of one of the store's own composite types stays as bytes, for `read_columns`."""
    value, loaders = result.get_value, [(field, _loader(result.ftype(field))) for field in range(result.nfields)]
    return [
        tuple([None if (data := value(row, field)) is None else load(data) for field, load in loaders])
        for row in range(result.ntuples)
    ]


def read_columns(composite: bytes) -> Iterator[list[Any]]:
    """Decode a composite value of the kind that `columns` makes."""
    end = 4
    while end < len(composite):
        oid, size = struct.unpack_from("!Ii", composite, end)
        end += 8 + size
        yield _loader(oid)(composite[end - size : end])


@lru_cache
def _loader(oid: int) -> Callable[[Buffer], Any]:
    """Return a type's decoder. Making these for each result took longer than all the client's other work for a call."""
    return Transformer().get_loader(oid, pq.Format.BINARY).load
