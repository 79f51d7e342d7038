"""Top-k and sorting on rows too long for the interpreter, against NumPy's stable sort."""

import brazen
import numpy as np
import pytest

WIDTH = 70_001


def rows(dtype):
    """Orders and spreads that a radix sort or a running threshold could get wrong."""
    random = np.random.default_rng(0)
    noise = random.standard_normal(WIDTH)
    extremes = [0.0, -0.0, np.inf, -np.inf, 1e-42, -1e-42] if dtype != "i64" else [0, -(2.0**63)]
    made = [
        noise * 1e6,
        np.sort(noise) * 1e6,
        np.sort(noise)[::-1] * 1e6,
        np.round(noise),
        np.ones(WIDTH),
        np.sign(noise) * 2.0 ** random.uniform(0, 62, WIDTH),
        1 + 1e-12 * noise,
        random.choice(extremes, WIDTH),
    ]
    return np.array(made).astype({"f32": "f4", "f64": "f8", "i64": "i8"}[dtype])


@pytest.mark.parametrize("count", [1, 7, 300, 20_000, WIDTH])
@pytest.mark.parametrize("dtype", ["f32", "i64"])
def test_top_matches_a_stable_sort(dtype, count, tmp_path):
    x = rows(dtype)
    (path := tmp_path / "m.txt").write_text(
        f"brazen-graph 1\nx = input {dtype}[{len(x)},{WIDTH}]\n"
        f"a, largest = TopK(x, [{count}])\nb, smallest = TopK(x, [{count}], largest=0)\n"
        "output largest\noutput smallest\n"
    )
    largest, smallest = brazen.build(path, device="cpu")(x)
    assert np.array_equal(smallest, np.argsort(x, kind="stable")[:, :count])
    assert np.array_equal(
        largest, np.argsort(~x if dtype == "i64" else -x, kind="stable")[:, :count]
    )
