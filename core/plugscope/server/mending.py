"""What a tenant can still do when one of its own files keeps its Location from opening: read and rewrite that file."""

from pathlib import Path
from typing import Any, cast

from attrs import evolve

from plugscope import Host, Location
from plugscope.kernel import CONFIG, absolute
from plugscope_api import ConfigError

from .refusal import BrokenConfig
from .tenant import Tenant

_TOOLS = ("read", "write", "edit")


class Mending:
    """A request for a Location that cannot open. Raises the ConfigError itself if that is the operator's to mend."""

    def __init__(self, tenant: Tenant, error: ConfigError) -> None:
        self._tenant = tenant
        self._directory = tenant.location.ref.directory
        self._file = Path(error.problem.file or "")
        if not self._file.is_relative_to(tenant.location.ref.project):
            raise error
        self.refusal = BrokenConfig(f"The Location cannot open until this is mended: {error}")

    async def stand_in(self, host: Host[Any], operation: str, arguments: dict[str, Any]) -> Tenant:
        """The tenant, in a Location that reads none of its files. Raises BrokenConfig for all but the mending."""
        if operation not in ("permission.list", "permission.reply") and not self._is_on_file(operation, arguments):
            raise self.refusal
        here = cast("Location", await host.stand_in(self._tenant.location))
        config = await here.domain(CONFIG).get("config")
        if config is None or config.trusted:  # the rules and guards that are missing would be the operator's
            raise self.refusal
        return evolve(self._tenant, location=here)

    def _is_on_file(self, operation: str, arguments: dict[str, Any]) -> bool:
        if operation != "tool.call" or arguments["tool"] not in _TOOLS or not isinstance(arguments.get("input"), dict):
            return False
        path = arguments["input"].get("path")
        return isinstance(path, str) and ".." not in Path(path).parts and absolute(self._directory, path) == self._file
