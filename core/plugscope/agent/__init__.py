"""The agent: the extension that makes a Kernel a Host."""
