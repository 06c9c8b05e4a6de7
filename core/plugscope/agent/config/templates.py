"""The syntax of a command's template."""

import re

ARGUMENT = re.compile(r"\$(ARGUMENTS|[1-9][0-9]?(?![0-9]))")
SHELL = re.compile(r"!`([^`]+)`")
MENTION = re.compile(r"(?<![\w`@])@([^\s`,;()\"']*[^\s`,;()\"'.:!?])")
