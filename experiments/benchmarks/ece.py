"""ECE on 10 million simulated rows, beside scikit-learn and NumPy."""

import jax.numpy as jnp
import numpy as np
from sklearn.calibration import calibration_curve

import margin_jax as mj
from experiments.benchmarks.timing import hardware, race

ROWS = 10_000_000
BINS = 10


def bincount(confidence: np.ndarray, correct: np.ndarray, chunk: int = ROWS) -> float:
    """The least work NumPy can do: no checks, no NaN, no care for values on an edge."""
    gap = np.zeros(BINS + 1)
    for start in range(0, len(confidence), chunk):
        c, o = confidence[start : start + chunk], correct[start : start + chunk]
        gap += np.bincount((c * BINS).astype(np.intp), o - c, BINS + 1)
    gap[-2] += gap[-1]
    return np.abs(gap[:-1]).sum() / len(confidence)


def measure(name: str, c: np.ndarray, o: np.ndarray, inputs: tuple) -> None:
    """Time ``ece`` on ``inputs``, and the alternatives on the same values in NumPy."""
    ours = "mj.metrics.ece"
    timings = race(
        {
            ours: lambda: mj.metrics.ece(*inputs, bins=BINS),
            "NumPy bincount": lambda: bincount(c, o),
            "NumPy bincount, in cache-sized chunks": lambda: bincount(c, o, 2**15),
            "scikit-learn calibration_curve": lambda: calibration_curve(
                o, c, n_bins=BINS, strategy="uniform"
            ),
        },
        repeats=9,
    )
    np.testing.assert_allclose(timings[ours].result, timings["NumPy bincount"].result, atol=1e-6)
    print(f"\n{name:40}{'first call':>12}{'best':>12}{'ratio':>8}")
    for contender, (first, best, _) in timings.items():
        ratio = best / timings[ours].best
        print(f"{contender:40}{first * 1e3:9.0f} ms{best * 1e3:9.1f} ms{ratio:8.1f}")


def main() -> None:
    rng = np.random.default_rng(0)
    c = rng.beta(5, 2, ROWS)
    o = (rng.random(ROWS) < c**2).astype(float)
    print(f"ECE of {ROWS:,} rows in {BINS} bins; {hardware()}")
    measure("NumPy float64", c, o, (c, o))
    c, o = c.astype(np.float32), o.astype(np.float32)
    measure("float32 on the device", c, o, (jnp.asarray(c), jnp.asarray(o)))


if __name__ == "__main__":
    main()
