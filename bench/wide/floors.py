"""How far steps are from their floors: their bytes or their FLOPs at an H100's best rates."""

from collections import defaultdict
from typing import Any

BYTES_PER_MS, FLOPS_PER_MS = 3e9, 798e9
Report = dict[str, Any]  # of `brazen bench --layers --json`, or one of its steps


def floor_ms(step: Report) -> float:
    return float(max(step["bytes"] / BYTES_PER_MS, step["flops"] / FLOPS_PER_MS))


def worst_steps(report: Report, count: int) -> list[str]:
    """Equal steps share a line. Those that lose the most time come first."""
    alike = defaultdict(list)
    for step in report["steps"]:
        alike[step["tactic"], step["flops"], step["bytes"]].append(step)
    whole = sum(step["ms"] for step in report["steps"])
    lines = []
    for steps in alike.values():
        first, total = steps[0], sum(step["ms"] for step in steps)
        each = max(total / len(steps), 1e-6)
        text = (
            f"{total / whole:4.0%} {len(steps):3} x {1e3 * each:7.1f} us, "
            f"{each / floor_ms(first):6.1f} floors, {first['bytes'] / each / 1e9:4.2f} TB/s, "
            f"{first['flops'] / each / 1e9:3.0f} TFLOP/s  "
            f"{first['tactic']}  {first['modules'][:70]}"
        )
        lines.append((total - len(steps) * floor_ms(first), text))
    return [text for _, text in sorted(lines, reverse=True)[:count]]
