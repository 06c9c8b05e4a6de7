"""From files, installed names and the embedder's definitions to the plugins that a Location should run.

seen, watcher        the paths that a look depended on; one thread for a Host, which tells when they change
snapshot, scan       a plugin's files at one moment; all those that a Location's config leads to
importer             a Host's modules: each revision is imported once, and freed when nothing holds it
sdk                  the plugins that the embedder registered
candidate            one source's plugin, with the options that it is to start with
selection            which candidates a Location should run, in which order
"""

from .candidate import BadEntry, Candidate
from .importer import Importer
from .scan import Scan, scan
from .sdk import SdkPlugins
from .seen import Seen
from .selection import Selection, Selector
from .watcher import Watcher

__all__ = [
    "BadEntry",
    "Candidate",
    "Importer",
    "Scan",
    "SdkPlugins",
    "Seen",
    "Selection",
    "Selector",
    "Watcher",
    "scan",
]
