"""The plugin kernel. An extension uses only what is exported here."""

from ..extras import installed, require
from ..log import logger, trace
from .config import CONFIG, PluginEntry, PluginFolder, Wording
from .context.operations import FEATURES, Operations, serve
from .context.plugin_port import make_context
from .journal import Journal, JournaledBus, forgetting, write_and_emit
from .paths import absolute, folder_name, is_working_copy, real
from .plugins.activation import Activation
from .plugins.instance import Starter, require_layer
from .schema import MAX_BYTES, Mismatch, Schema, Schemas, decode, encode, strip_secrets, to_data
from .settings import VERSION, Settings, Timeouts
from .sources import Importer, SdkPlugins, Seen, Selector, Watcher, scan
from .sources.importing import ENTRY_POINTS, exported, import_aside, import_file, import_installed
from .sources.snapshot import Snapshots
from .state.events import EVENTS, EventBus
from .state.generation import Entry, Generation, Prepare, Table
from .state.member import Handler, Transform
from .state.registry import Lease, Registry, current_lease
from .state.work import Work, acts
from .storage import Values
from .wire import Definitions, Json, from_wire, tag_records, to_json, to_wire

__all__ = [
    "CONFIG",
    "ENTRY_POINTS",
    "EVENTS",
    "FEATURES",
    "MAX_BYTES",
    "VERSION",
    "Activation",
    "Definitions",
    "Entry",
    "EventBus",
    "Generation",
    "Handler",
    "Importer",
    "Journal",
    "JournaledBus",
    "Json",
    "Lease",
    "Mismatch",
    "Operations",
    "PluginEntry",
    "PluginFolder",
    "Prepare",
    "Registry",
    "Schema",
    "Schemas",
    "SdkPlugins",
    "Seen",
    "Selector",
    "Settings",
    "Snapshots",
    "Starter",
    "Table",
    "Timeouts",
    "Transform",
    "Values",
    "Watcher",
    "Wording",
    "Work",
    "absolute",
    "acts",
    "current_lease",
    "decode",
    "encode",
    "exported",
    "folder_name",
    "forgetting",
    "from_wire",
    "import_aside",
    "import_file",
    "import_installed",
    "installed",
    "is_working_copy",
    "logger",
    "make_context",
    "real",
    "require",
    "require_layer",
    "scan",
    "serve",
    "strip_secrets",
    "tag_records",
    "to_data",
    "to_json",
    "to_wire",
    "trace",
    "write_and_emit",
]
