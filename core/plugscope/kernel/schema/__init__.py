"""Checking and structuring. Tools, plugin options and RPC share it."""

from .checking import MAX_BYTES, Mismatch, Schema, Schemas, decode, encode, to_data

__all__ = ["MAX_BYTES", "Mismatch", "Schema", "Schemas", "decode", "encode", "to_data"]
