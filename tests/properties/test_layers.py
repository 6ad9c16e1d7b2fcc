"""Packed weights and fused layers, as `tirk soak` draws them, are refused or right."""

from intrinsics.archs import SM_90A
from schedules.errors import ScheduleError
from tir_kernels.soak import draws, trials


def test_a_drawn_layer_is_refused_or_right(seed, record_property):
    kind = "fused" if seed % 4 == 3 else "weights"
    trial = draws.drawn(seed * len(draws.KINDS) + draws.KINDS.index(kind), SM_90A, sm_count=1)
    print(trial.problem, trial.schedule)
    outcome = trials.prepare((trial, "sim"))
    if isinstance(outcome, ScheduleError):
        assert trial.schedule, f"the default schedule was refused: {outcome}"
        record_property("refusal", str(outcome))
    else:
        assert trials.judge(runs=1) is None
