"""Checking and structuring. Tools, plugin options and RPC share it. Each library is imported when it is first needed.

codec         JSON text, by msgspec
checking      Schema: what is shown is what is enforced
classes       from a Python type to its JSON Schema
structuring   from checked data to records, by cattrs
defaults      fills in a JSON Schema's defaults
records       what attrs classes, dataclasses and pydantic models have in common, and their secrets
"""

from .checking import Schema, Schemas
from .codec import MAX_BYTES, Mismatch, decode, encode, to_data
from .records import strip_secrets

__all__ = ["MAX_BYTES", "Mismatch", "Schema", "Schemas", "decode", "encode", "strip_secrets", "to_data"]
