"""Calibrators as a user might write them."""

import jax
import jax.numpy as jnp

from margin_jax.calibrators import Calibrator, Prediction, hyper


class Allies(Calibrator):
    """Trusts an answer by how often each pair of its backers has been right together.

    It reads other agents' answers, and its state has two agent axes.
    """

    rate: float = hyper(0.2, low=0, high=1)

    def init(self, agents, dtype):
        return {"together": jnp.zeros((agents, agents), dtype)}

    def predict(self, state, panel):
        support = jnp.where(panel.agreement, state["together"], 0).sum(1)
        calibrated = jax.nn.sigmoid(panel.confidence + support)
        interval = (calibrated**2, jnp.sqrt(calibrated))
        score = jnp.where(panel.agreement, calibrated[None], 0).max(1)
        return Prediction(calibrated, panel.agreement, score, interval)

    def update(self, state, memo, feedback):
        together = state["together"]
        moved = together + self.rate * (feedback.outcome[:, None] - 0.5 - together)
        return {"together": jnp.where(memo & feedback.known[:, None], moved, together)}
