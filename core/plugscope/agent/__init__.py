"""The agent: the extension that makes a Kernel a Host. From the top down, and imports point down only:

    host, extension     Host, and the one value that it adds to a Kernel
    builtins            the internal plugins
    sessions            the step loop and its history
    tools, models       the one call path; from a model's name to its reply
    permission          rules and approvals
    config              OpenCode's files, as records
    the other modules   settings, tables, child processes and text

It uses only what `plugscope.kernel` exports.
"""
