import pytest

from distrl.config.schedules import Schedule
from distrl.errors import FatalError
from tests.in_process import Run


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("3e-4", [3e-4] * 4),
        ("linear(1, 0)", [1, 0.75, 0.5, 0]),
        ("Linear(0.2, 0.1, 500)", [0.2, 0.15, 0.1, 0.1]),
        ("piecewise(100:1, 400:4, 6e2:0)", [1, 2.5, 2, 0]),
        ("constant(2) * warmup(500) * linear(1, 0)", [0, 0.75, 1, 0]),
    ],
)
def test_values_along_a_run_of_a_thousand_steps(text, values):
    assert [*map(Schedule.parse(text, 1000), (0, 250, 500, 1000))] == pytest.approx(values)


@pytest.mark.parametrize(
    "text", ["-1", "nan", "cosine(1)", "linear(1)", "warmup(0)", "piecewise(5:1,2:1)", "2*", "1+1"]
)
def test_a_bad_schedule_is_refused(text):
    with pytest.raises(FatalError, match="--clip_schedule: cannot read"):
        Schedule.parse(text, 1000, "clip_schedule")


@pytest.mark.slow
@pytest.mark.parametrize("rate", [1e-4, 3e-2])
def test_an_adapted_rate_finds_the_target_divergence_from_either_side(rate):
    run = Run("Pendulum-v1", learning_rate=rate, target_kl=0.005, num_envs=8, minibatch_size=64)
    divergences = sorted([run.iterate()["kl"] for _ in range(40)][20:])
    assert 0.0025 < divergences[10] < 0.01
