"""The Commander's view and actions. An action of zeros leaves the rule's orders as they are."""

import numpy as np
from scipy.special import softmax

from gapwatch.arrays import Floats
from gapwatch.autoscale.control.orders import Orders
from gapwatch.autoscale.control.picture import Picture
from gapwatch.autoscale.control.rule import Rule

FEATURES = 28
MEMORY = 0.6
"""Actions are averaged over a few minutes, so that exploring does not buy and sell nodes."""
SHARE_STEP, RESERVE_STEP, URGENCY_STEP, HEADROOM_STEP = 0.05, 0.04, 0.3, 0.05


def action_size(domains: int) -> int:
    """A logit, an urgency and a headroom for each domain, and a logit for the reserve."""
    return 3 * domains + 1


class Commander:
    def __init__(self, rule: Rule) -> None:
        self.rule, self.cluster = rule, rule.fleet.cluster
        self._calls_DD = self.cluster.calls_DD()
        self._weight_D = np.array([domain.weight for domain in self.cluster.domains])
        self._lean = np.zeros(action_size(len(self._weight_D)))
        self._usual_D: Floats | None = None

    def see(self, picture: Picture, forecast_D4: Floats, previous: Orders | None) -> Floats:
        """Features for each domain, near zero when all is calm and alike for clusters of any size."""
        demand_D, requested_D = picture.demand_D + 1e-9, picture.requested_D + 1e-9
        usual_D = self._usual_D = (
            demand_D if self._usual_D is None else 0.97 * self._usual_D + 0.03 * demand_D
        )
        demand, node_cores = demand_D.sum(), picture.nodes * self.cluster.nodes.cores
        last = previous or Orders(
            requested_D / self.cluster.pool_cores, np.ones_like(demand_D), demand_D * 0, 0
        )
        budget_D = last.share_D * self.cluster.pool_cores + 1e-9
        lift_3D = np.log((forecast_D4[:, :3].T + 1e-9) / (picture.rate_D + 1e-9))
        day = 2 * np.pi * picture.now_s / 86_400
        columns = [
            3 * np.log(demand_D / usual_D),
            15 * picture.growth_D,
            15 * picture.acceleration_D,
            4 * (requested_D / demand_D - 1.55),
            10 * picture.pending_D / demand_D,
            6 * (picture.cpu_D / requested_D - 0.65),
            4 * (picture.latency_D - 0.5),
            10 * self._calls_DD @ (picture.latency_D - 0.5),
            50 * self._calls_DD.T @ picture.growth_D,
            4 * (budget_D / demand_D - 1.55),
            10 * (requested_D / budget_D - 1),
            last.urgency_D - 0.5,
            4 * (last.headroom_D - 0.5),
            *(3 * lift_3D),
            5 * forecast_D4[:, 3],
            2 * self._weight_D - 1,
            5 * demand_D / demand - 1,
            *self._lean[:-1].reshape(3, -1),
            self._lean[-1],
            5 * (node_cores / demand - 1.6),
            10 * (last.kept * self.cluster.pool_cores - node_cores) / demand * (previous is not None),
            2 * picture.nodes / self.cluster.nodes.most - 1,
            0.3 * np.sin(day),
            0.3 * np.cos(day),
        ]
        view_DF: Floats = np.stack(np.broadcast_arrays(*columns), axis=1)
        return np.nan_to_num(view_DF).clip(-5, 5)

    def order(self, action: Floats, picture: Picture, forecast_D4: Floats, previous: Orders | None) -> Orders:
        self._lean = MEMORY * self._lean + (1 - MEMORY) * np.nan_to_num(action).clip(-5, 5)
        logit_D, urgency_D, headroom_D = self._lean[:-1].reshape(3, -1)
        # The reserve's logit goes through the rule's reluctance to give nodes back. The domains' logits then
        # move shares among themselves, and so cost no nodes.
        base = self.rule.command(picture, forecast_D4, previous, np.exp(-RESERVE_STEP * self._lean[-1]))
        share_D = base.share_D.sum() * softmax(np.log(base.share_D + 1e-12) + SHARE_STEP * logit_D)
        gain_D = share_D / (base.share_D + 1e-12) * np.exp(HEADROOM_STEP * headroom_D)
        return Orders(
            share_D, base.urgency_D + URGENCY_STEP * urgency_D, (1 + base.headroom_D) * gain_D - 1, base.kept
        )
