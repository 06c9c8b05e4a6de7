"""python -m benchmarks.chart MAIN.json [OTHER.json ...]

Draws the output of `python -m benchmarks --json` as docs/performance.svg, and prints it as a Markdown table. The first
file gives the rows, the times and the targets; the others are shown beside it.
"""

import argparse
import json
import math
from collections.abc import Callable, Iterator, Sequence
from html import escape
from pathlib import Path

from attrs import frozen

from .harness import Measured

# Mid tones on no background, so that one picture suits light and dark pages.
_INK = "#7b838d"
_COLOURS = ("#2f81f7", "#d9822b", "#2ea88a")
_TARGET = "#e5484d"
_WIDTH, _LEFT, _RIGHT, _TOP = 1040, 520, 980, 84
_BAR, _GAP = 11, 14


@frozen
class Run:
    name: str
    rows: dict[str, Measured]


def load(path: Path) -> Run:
    data = json.loads(path.read_text())
    version = data["python"].rpartition(".")[0]
    return Run(f"{version} {data['loop']}", {row["work"]: Measured(**row) for row in data["rows"]})


def table(runs: Sequence[Run]) -> Iterator[str]:
    yield f"| Work | plugscope | Compared with | Target | {' | '.join(run.name for run in runs)} |"
    yield "|---|--:|---|--:|" + "--:|" * len(runs)
    for work, row in runs[0].rows.items():
        ours, peer = _duration(row.microseconds["plugscope"]), _duration(row.microseconds[row.peer])
        ratios = " | ".join(_verdict(run.rows[work]) if work in run.rows else "" for run in runs)
        yield f"| {work} | {ours} | {row.peer}, {peer} | {_times(row.target) if row.target else 'none'} | {ratios} |"


def chart(runs: Sequence[Run]) -> Iterator[str]:
    values = [1.0, *(value for run in runs for row in run.rows.values() for value in (row.ratio, row.target or 1))]
    low, high = min(values) / 1.6, max(values)

    def x(ratio: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * math.log(ratio / low) / math.log(high / low), 1)

    pitch = _BAR * len(runs) + _GAP
    bottom = _TOP + pitch * len(runs[0].rows)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 28}" role="img"'
    yield f'  font-family="system-ui, Helvetica, Arial, sans-serif" font-size="13" fill="{_INK}">'
    yield "<title>How many times faster plugscope is than the best peer</title>"
    yield _text(0, 18, "How many times faster than the best peer (log scale)", 'font-size="16" font-weight="bold"')
    yield from _legend(runs)
    for tick in (step * 10.0**power for power in range(-3, 5) for step in (1, 2, 5)):
        if low <= tick <= high:
            yield _upright(x(tick), _TOP - 6, bottom, f'stroke="{_INK}" opacity="{1 if tick == 1 else 0.25}"')
            yield from (_text(x(tick), y, _times(tick), 'text-anchor="middle"') for y in (_TOP - 12, bottom + 16))
    for index, work in enumerate(runs[0].rows):
        yield from _group(runs, work, _TOP + pitch * index + _GAP // 2, x)
    yield "</svg>"


def _legend(runs: Sequence[Run]) -> Iterator[str]:
    for index, run in enumerate(runs):
        yield f'<rect x="{120 * index}" y="33" width="12" height="12" fill="{_COLOURS[index]}"/>'
        yield _text(120 * index + 18, 44, run.name)
    yield _target(120 * len(runs) + 6, 30, 48)
    yield _text(120 * len(runs) + 18, 44, "target")


def _group(runs: Sequence[Run], work: str, top: int, x: Callable[[float], float]) -> Iterator[str]:
    """Bars grow from 1x: to the right where plugscope is faster, and to the left where it is slower."""
    first, middle = runs[0].rows[work], top + _BAR * len(runs) / 2
    rows = {index: run.rows[work] for index, run in enumerate(runs) if work in run.rows}
    yield _text(_LEFT - 10, middle - 2, work, 'text-anchor="end" font-weight="600"')
    yield _text(_LEFT - 10, middle + 12, f"beside {first.peer}", 'text-anchor="end" font-size="11"')
    labels = max(x(1), x(first.target or 1), *(x(row.ratio) for row in rows.values())) + 6
    for index, row in rows.items():
        (start, end), y = sorted((x(1), x(row.ratio))), top + _BAR * index
        yield f'<rect x="{start}" y="{y}" width="{end - start:.1f}" height="{_BAR - 1}" fill="{_COLOURS[index]}"/>'
        yield _text(labels, y + _BAR - 2, _times(row.ratio), f'font-size="11" fill="{_COLOURS[index]}"')
    if first.target:
        yield _target(x(first.target), top - 4, top + _BAR * len(runs) + 3)


def _target(x: float, top: float, bottom: float) -> str:
    return _upright(x, top, bottom, f'stroke="{_TARGET}" stroke-width="3"')


def _upright(x: float, top: float, bottom: float, style: str) -> str:
    return f'<line x1="{x}" x2="{x}" y1="{top}" y2="{bottom}" {style}/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'


def _verdict(row: Measured) -> str:
    return f"**{_times(row.ratio)}, a miss**" if row.missed else _times(row.ratio)


def _times(ratio: float) -> str:
    return f"{_rounded(ratio)}x"


def _duration(microseconds: float) -> str:
    return f"{_rounded(microseconds)} µs" if microseconds < 1000 else f"{_rounded(microseconds / 1000)} ms"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description="Draw and tabulate timings.")
    parser.add_argument("files", nargs="+", type=Path, help=f"up to {len(_COLOURS)} outputs of --json")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent.parent / "docs/performance.svg")
    arguments = parser.parse_args()
    if len(arguments.files) > len(_COLOURS):
        parser.error(f"a chart holds up to {len(_COLOURS)} runs")
    runs = [load(path) for path in arguments.files]
    arguments.output.write_text("\n".join(chart(runs)) + "\n")
    print("\n".join(table(runs)))


if __name__ == "__main__":
    main()
