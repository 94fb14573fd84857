import numpy as np
import pytest

from gapwatch.autoscale.cluster import Knobs
from gapwatch.autoscale.forecasting import smoothing
from gapwatch.autoscale.learning.checkpoint import About, Checkpoint
from gapwatch.autoscale.learning.validation import Validation, keep

UNTRAINED = Checkpoint(About(tiers=["P0", "P3"], top=4, rule=Knobs(), seed=0, command=""), smoothing())


def taught(bias):
    weights = {key: tensor.numpy() for key, tensor in UNTRAINED.network("commander").state_dict().items()}
    return weights | {"reserve_head.bias": np.float32([bias])}


def bias_of(checkpoint):
    return checkpoint.network("commander").reserve_head.bias.item()


@pytest.mark.parametrize(
    ("outcome", "kept"),
    [
        (lambda bias: Validation(bias, 5, 100), 1),
        (lambda bias: Validation(bias, 5, 100 + 10 * bias), 0.5),
        (lambda bias: Validation(bias, 5 + (bias > 0.3), 100), 0.25),
        (lambda bias: Validation(-bias, 5, 100), 0),
        (lambda bias: Validation(bias, 5, 0), 1),
    ],
)
def test_a_lesson_is_cut_back_until_no_outcome_suffers(outcome, kept):
    after, note = keep("commander", UNTRAINED, taught(1), lambda one: outcome(bias_of(one)))

    assert bias_of(after) == kept
    assert f"{kept:.0%} of the lesson" in note if kept else "undone" in note


def test_lessons_share_one_allowance_of_churn():
    def validate(checkpoint):
        return Validation(bias_of(checkpoint), 5, 100 + 6 * bias_of(checkpoint))

    first, _ = keep("commander", UNTRAINED, taught(1), validate)
    second, _ = keep("commander", first, taught(2), validate)

    assert bias_of(first) == bias_of(second) == 1
