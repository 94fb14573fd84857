import numpy as np
import polars as pl

from gapwatch import Monitor


def test_a_reward_that_breaks_again_is_announced_again(tmp_path):
    step, noise = np.arange(600), np.random.default_rng(0).normal(size=(2, 600))
    bonus = np.select([step < 100, step < 250, step < 350, step < 450], [0, noise[1], 0, noise[1]], np.nan)
    log = pl.DataFrame({"step": step, "reward": noise[0], "bonus": bonus})
    alerts = []
    with Monitor(tmp_path / "audit", components=["bonus"], on_alert=alerts.append) as monitor:
        for part in log.iter_slices(50):
            monitor.update(part)
            monitor.refresh()
    faults = [(alert.fault, alert.onset_step) for alert in alerts if alert.kind == "fault"]
    assert faults == [("dead", None), ("dead", 250), ("all_nan", 450)]
