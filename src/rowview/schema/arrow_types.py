"""How rowview's types are stored in Arrow, and how Arrow's types are read."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Self

import pyarrow as pa

from rowview.errors import SchemaError
from rowview.schema.schema import Column, Schema
from rowview.schema.types import TEXT, VARIABLE, Key, Type, Vector, describe, same

MAX_SLOTS = 2**31 - 1


class SparseType(pa.ExtensionType):
    """A sparse vector as `struct<indices, values>`, with its size in the type's metadata."""

    def __init__(self, item: pa.DataType, size: int) -> None:
        if not 0 <= size <= MAX_SLOTS:
            raise SchemaError(f"A sparse vector has at most {MAX_SLOTS:,} slots, not {size:,}.")
        self.item, self.size = item, size
        storage = pa.struct({"indices": pa.large_list(pa.int32()), "values": pa.large_list(item)})
        super().__init__(storage, "rowview.sparse")

    def __arrow_ext_serialize__(self) -> bytes:
        return json.dumps({"size": self.size}).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: pa.DataType, serialized: bytes) -> Self:
        return cls(storage.field("values").type.value_type, int(json.loads(serialized)["size"]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SparseType) and (self.item, self.size) == (other.item, other.size)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.item, self.size))


pa.register_extension_type(SparseType(pa.float32(), 0))


def storage_type(type: Type) -> pa.DataType:
    """The one Arrow type that holds a rowview type. Keys are plain integers."""
    if isinstance(type, Key):
        return pa.int32()
    if not isinstance(type, Vector):
        return type
    if None in type.shape:
        raise SchemaError(f"The size of {type} is not known until its step has been fitted.")
    stored = storage_type(type.item)
    if type.sparse:
        return SparseType(stored, type.size or 0)
    for size in reversed(type.shape):
        stored = pa.large_list(stored) if size == VARIABLE else pa.list_(stored, size)
    return stored


def read_type(arrow: pa.DataType) -> Type:
    """The rowview type of an Arrow type. Categoricals are read as their values."""
    if isinstance(arrow, SparseType):
        return Vector(arrow.item, (arrow.size,), sparse=True)
    if pa.types.is_dictionary(arrow):
        return read_type(arrow.value_type)
    if pa.types.is_string(arrow) or pa.types.is_string_view(arrow):
        return TEXT
    if pa.types.is_binary(arrow) or pa.types.is_binary_view(arrow):
        return pa.large_binary()
    if pa.types.is_struct(arrow):
        return pa.struct({field.name: storage_type(read_type(field.type)) for field in arrow})
    if isinstance(arrow, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        if pa.types.is_map(arrow):
            return arrow
        item, size = read_type(arrow.value_type), getattr(arrow, "list_size", VARIABLE)
        if not isinstance(item, Vector):
            return Vector(item, (size,))
        if item.sparse or item.is_variable:  # only a first dimension may vary
            return Vector(storage_type(item), (size,))
        return Vector(item.item, (size, *item.shape))
    return arrow


def storage_schema(schema: Schema) -> pa.Schema:
    return pa.schema([(column.name, storage_type(column.type)) for column in schema])


def read_schema(arrow: pa.Schema) -> Schema:
    return Schema(Column(field.name, read_type(field.type)) for field in arrow)


def conform(array: pa.Array, type: Type) -> pa.Array:
    """An array from outside, in the storage of the type that `read_type` gave it."""
    stored = storage_type(type)
    if array.type == stored:
        return array
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), stored)
    if isinstance(array, pa.DictionaryArray):
        return conform(array.dictionary, type).take(array.indices)
    is_list = pa.types.is_list(array.type) or pa.types.is_large_list(array.type)
    if is_list and array.type.value_type != getattr(stored, "value_type", None):
        array = pa.concat_arrays([array])  # or Arrow would cast items from outside a slice too
    if (decodable := _decodable(array.type)) != array.type:
        array = array.cast(decodable)
    return array.cast(stored)


def _decodable(arrow: pa.DataType) -> pa.DataType:
    """A type without dictionaries of string views, which Polars makes and Arrow cannot decode."""
    if pa.types.is_dictionary(arrow) and pa.types.is_string_view(arrow.value_type):
        return pa.dictionary(arrow.index_type, TEXT, arrow.ordered)
    if pa.types.is_struct(arrow):
        return pa.struct([field.with_type(_decodable(field.type)) for field in arrow])
    if pa.types.is_large_list(arrow) or pa.types.is_fixed_size_list(arrow):
        item = arrow.value_field.with_type(_decodable(arrow.value_type))
        return (
            pa.list_(item, arrow.list_size) if hasattr(arrow, "list_size") else pa.large_list(item)
        )
    return arrow


def common_schema(schemas: Mapping[str, Schema]) -> Schema:
    """The schema that holds the rows of all of `schemas`, whose names go in errors."""
    (first_name, common), *others = schemas.items()
    for name, schema in others:
        if differing := set(schema.names) ^ set(common.names):
            raise SchemaError(
                f"Only one of {first_name} and {name} has the columns {sorted(differing)}."
            )
        common = Schema(_common_column(column, schema[column.name], name) for column in common)
    return common


def _common_column(left: Column, right: Column, place: str) -> Column:
    if same(left.type, right.type):
        if left.list_keys is right.list_keys or left.key_values == right.key_values:
            return left
        raise SchemaError(f"The keys of {left.name!r} stand for other values in {place}.")
    if not isinstance(left.type, Key) and not isinstance(right.type, Key):
        with suppress(pa.ArrowException):
            both = [storage_schema(Schema([column])) for column in (left, right)]
            return read_schema(pa.unify_schemas(both, promote_options="permissive"))[left.name]
    raise SchemaError(
        f"Column {left.name!r} is {describe(right.type)} in {place}, "
        f"but {describe(left.type)} before it. Cast one of them."
    )
