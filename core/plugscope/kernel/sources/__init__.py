"""From files, installed names and the embedder's definitions to the plugins that a Location should run.

seen, watcher        the paths that a look depended on; one thread for a Host, which tells when they change
snapshot, scan       a plugin's files at one moment; all those that a Location's config leads to
namespaces           each revision's modules in `sys.modules`, under names that pickle can follow
importing            running a top level in a thread, and finding the Plugin that it exports
diagnosis            what cannot work in an imported file, and the way out
importer             a Host's modules: each revision is imported once, and freed when nothing holds it
identities           the id of each source, and whether it is required, for when it cannot be imported
restarts             stops a plugin that restarts itself by writing into its own folder
options, candidate   copying and comparing options; one source's plugin, with the options that it is to start with
sdk                  the plugins that the embedder registered
entries, selection   what a Location's config asks for; all its candidates, in rank order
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
