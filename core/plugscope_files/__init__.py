"""The package that plugin files are imported under. Applications do not import it.

It lets a process that has no Host, such as a worker of a process pool, unpickle a plugin's classes and functions.
"""

import plugscope.kernel.sources.namespaces  # noqa: F401  (it installs the finder of this package's modules)
