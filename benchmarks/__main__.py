"""python -m benchmarks [MODULE ...] [--json] [--cpu] [--trio]
python -m benchmarks growth [SCENARIO ...] [--json] [--cpu]
"""

import argparse
import importlib
import json
import logging
import os
import platform

import anyio
import attrs

from . import growth
from .harness import clock, measure

WITH_PEERS = ("turns", "served", "loop", "calls", "hooks", "services", "runtime")

# No peer reports home or looks for a newer version.
os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OTEL_SDK_DISABLED="true",
    DO_NOT_TRACK="1",
)


async def beside_peers(names):
    for name in names:
        async for row in importlib.import_module(f"benchmarks.{name}").rows():
            yield await measure(row)


async def at_two_sizes(names):
    for name in names:
        for result in await growth.measure(*growth.SCENARIOS[name], clock):
            yield result


async def report(results, method: dict[str, str], as_json: bool) -> None:
    rows = []
    async for result in results:
        rows.append(attrs.asdict(result))
        if not as_json:
            print(result, flush=True)
    if as_json:
        print(json.dumps({"python": platform.python_version(), **method, "rows": rows}, indent=2))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time plugscope beside its peers.")
    parser.add_argument(
        "names",
        nargs="*",
        help=f"some of {', '.join(WITH_PEERS)}; by default, all. Or `growth`, which times what has no peer at two "
        f"sizes, and then some of {', '.join(growth.SCENARIOS)}",
    )
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--trio", action="store_true", help="not for growth, which uses asyncio-only libraries")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, here and in children that have ended")
    arguments = parser.parse_intermixed_args()
    growing = arguments.names[:1] == ["growth"]
    names, known = (arguments.names[1:], growth.SCENARIOS) if growing else (arguments.names, WITH_PEERS)
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no {unknown[0]!r}: choose from {', '.join(known)}")
    if growing and arguments.trio:
        parser.error("--trio does not go with growth")
    logging.getLogger("plugscope").setLevel(logging.ERROR)  # some plugins fail or wait on purpose
    clock.cpu = arguments.cpu
    method = {"loop": "trio" if arguments.trio else "asyncio", "clock": "cpu" if arguments.cpu else "wall"}
    results = at_two_sizes(names or known) if growing else beside_peers(names or known)
    anyio.run(report, results, method, arguments.json, backend=method["loop"])


if __name__ == "__main__":
    main()
