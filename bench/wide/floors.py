"""How far steps are from their floors: their bytes or their FLOPs at a device's best rates."""

from collections import defaultdict
from typing import Any

Rates = tuple[float, float]  # bytes and FLOPs in a millisecond
H100 = (3e9, 798e9)
Report = dict[str, Any]  # of `brazen bench --layers --json`, or one of its steps


def floor_ms(step: Report, rates: Rates = H100) -> float:
    return float(max(step["bytes"] / rates[0], step["flops"] / rates[1]))


def worst_steps(report: Report, count: int, rates: Rates = H100) -> list[str]:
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
            f"{each / floor_ms(first, rates):6.1f} floors, "
            f"{first['bytes'] / each / 1e6:4.0f} GB/s, "
            f"{first['flops'] / each / 1e9:6.2f} TFLOP/s  "
            f"{first['tactic']}  {first['modules'][:70]}"
        )
        lines.append((total - len(steps) * floor_ms(first, rates), text))
    return [text for _, text in sorted(lines, reverse=True)[:count]]
