"""The plugin kernel. It knows no application, and an extension uses only what is exported here.

kernel, opening, extension    Kernel; its options and services; what an application adds to it
location, lifecycle           starts and evicts a Location, behind the embedder's handle
plugin_port, operations       what a plugin's Context asks for; finding who serves an operation
rpc, explain                  the two built-in plugins
rounds                        starts, replaces and stops plugins, a family at a time
state                         versions, generations, leases, hooks and events
monitor                       what is running: traces, deadlines, stalls
sources, config, loader       where plugins come from, and importing them
storage, journal, belongings  what is kept in the store, and erasing a Location's
schema, wire                  checking data, and records as JSON
"""

from ..extras import MissingExtra, installed, require
from ..log import logger, trace
from .belongings import Belongings
from .config import CONFIG, BaseConfig, PluginEntry, PluginFolder, Wording
from .explain import hook_sites
from .extension import Extension, FieldSources
from .graphs import reachable
from .journal import Journal, JournaledBus, flush_events, join_journal, write_and_emit
from .journal_table import forgetting
from .kernel import CommonOptions, Kernel, KernelOptions
from .lifecycle import Lifecycle
from .loader import ConfigRequest
from .location import BROKEN, Locations
from .monitor import Activities, Activity, Attributes, Metric, Monitor, Span, Telemetry, current_ids, in_plugin
from .opening import known_options, open_kernel
from .paths import absolute, find_location, folder_name, is_working_copy, location_from_key, own_folder, real
from .rounds.launcher import require_layer
from .schema import MAX_BYTES, Mismatch, Schema, Schemas, decode, encode, strip_secrets, to_data
from .settings import VERSION, Settings, Timeouts
from .sources import Importer, SdkPlugins, Seen, Selector, Watcher, scan
from .sources.importing import NoPlugin, exported, import_aside, import_file, import_installed
from .sources.namespaces import Namespaces
from .sources.snapshot import Snapshots
from .state.events import EventBus, Stream
from .state.generation import Generation, Table
from .state.history import Entry
from .state.lease import Lease, current_lease
from .state.registry import Registry
from .state.work import Work
from .storage import Values
from .threads import run_in_thread
from .wire import Definitions, Json, from_wire, tag_records, to_json, to_wire

__all__ = [
    "BROKEN",
    "CONFIG",
    "MAX_BYTES",
    "VERSION",
    "Activities",
    "Activity",
    "Attributes",
    "BaseConfig",
    "Belongings",
    "CommonOptions",
    "ConfigRequest",
    "Definitions",
    "Entry",
    "EventBus",
    "Extension",
    "FieldSources",
    "Generation",
    "Importer",
    "Journal",
    "JournaledBus",
    "Json",
    "Kernel",
    "KernelOptions",
    "Lease",
    "Lifecycle",
    "Locations",
    "Metric",
    "Mismatch",
    "MissingExtra",
    "Monitor",
    "Namespaces",
    "NoPlugin",
    "PluginEntry",
    "PluginFolder",
    "Registry",
    "Schema",
    "Schemas",
    "SdkPlugins",
    "Seen",
    "Selector",
    "Settings",
    "Snapshots",
    "Span",
    "Stream",
    "Table",
    "Telemetry",
    "Timeouts",
    "Values",
    "Watcher",
    "Wording",
    "Work",
    "absolute",
    "current_ids",
    "current_lease",
    "decode",
    "encode",
    "exported",
    "find_location",
    "flush_events",
    "folder_name",
    "forgetting",
    "from_wire",
    "hook_sites",
    "import_aside",
    "import_file",
    "import_installed",
    "in_plugin",
    "installed",
    "is_working_copy",
    "join_journal",
    "known_options",
    "location_from_key",
    "logger",
    "open_kernel",
    "own_folder",
    "reachable",
    "real",
    "require",
    "require_layer",
    "run_in_thread",
    "scan",
    "strip_secrets",
    "tag_records",
    "to_data",
    "to_json",
    "to_wire",
    "trace",
    "write_and_emit",
]
