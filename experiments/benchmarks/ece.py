"""ECE on 10 million simulated rows, beside scikit-learn and NumPy."""

import jax.numpy as jnp
import numpy as np
from sklearn.calibration import calibration_curve

import margin_jax as mj
from experiments.benchmarks.timing import hardware, race
from experiments.pages import markdown, show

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


def measure(c: np.ndarray, o: np.ndarray, inputs: tuple) -> dict[str, str]:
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
    return {
        name: f"{best * 1e3:.1f} ms ({best / timings[ours].best:.1f}×); first {first * 1e3:.0f} ms"
        for name, (first, best, _) in timings.items()
    }


def main() -> None:
    rng = np.random.default_rng(0)
    c = rng.beta(5, 2, ROWS)
    o = (rng.random(ROWS) < c**2).astype(float)
    host = measure(c, o, (c, o))
    c, o = c.astype(np.float32), o.astype(np.float32)
    device = measure(c, o, (jnp.asarray(c), jnp.asarray(o)))
    rows = [[name, host[name], device[name]] for name in host]
    table = markdown(["", "NumPy float64", "float32 JAX array"], rows)
    show("benchmarks.ece", table, f"{ROWS:,} rows in {BINS} bins; {hardware()}.")


if __name__ == "__main__":
    main()
