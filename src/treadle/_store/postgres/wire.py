"""Parameters and rows in PostgreSQL's binary format. psycopg adapts each value alone, which is too slow for batches."""

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from psycopg import postgres, pq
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


def array(kind: Type, values: Iterable[Any]) -> bytes:
    column, encode = tuple(values), kind.encode
    header = struct.pack("!5i", 1, 1, kind.oid, len(column), 1)
    # Most columns of a batch hold one value throughout.
    repeats = len(column) if column and column.count(column[0]) == len(column) else 1
    distinct = column[:1] if repeats > 1 else column
    cells = [_NULL if value is None else _int32(len(data := encode(value))) + data for value in distinct]
    return header + b"".join(cells) * repeats


def columns(kinds: Sequence[Type], rows: Sequence[Row]) -> bytes | None:
    """Rows as one composite value that has an array for each column, or `None` for no rows."""
    if not rows:
        return None
    parts = [_int32(len(kinds))]
    for kind, column in zip(kinds, zip(*rows, strict=True), strict=True):
        data = array(kind, column)
        parts += _int32(kind.array_oid), _int32(len(data)), data
    return b"".join(parts)


def read_rows(result: pq.abc.PGresult) -> list[Row]:
    """A value of one of the store's own composite types stays as bytes, for `read_columns`."""
    if not result.ntuples:
        return []
    transformer = Transformer()
    transformer.set_pgresult(result)
    return transformer.load_rows(0, result.ntuples, tuple)


def read_columns(composite: bytes) -> Sequence[list[Any]]:
    found: Sequence[list[Any]] = (
        Transformer().get_loader(postgres.types["record"].oid, pq.Format.BINARY).load(composite)
    )
    return found
