"""Each vendor's profile, from what its tools really wrote to the model's own nodes and the causes."""

import csv
import json

import onnx_ir as ir
import pytest
from speed_support import lookup_and_norm, probe_module, sample, scaled_mish, trial_with
from support import model_from, randoms

from npudoctor import Settings
from npudoctor.core.profiler import Profiler, gain_between, work_in
from npudoctor.graph.placement import Placement
from npudoctor.graph.queries import infer_types
from npudoctor.profiles.building import profile_of, timed_tasks
from npudoctor.profiles.gains import Refusal, estimated_gain, timed_gain
from npudoctor.profiles.perfetto import trace
from npudoctor.profiles.profile import Work
from npudoctor.profiles.recording import Recording, Task, Traffic, credits, end_to_end
from npudoctor.settings import target_of

LUNAR_LAKE = target_of(Settings.for_target("lunar-lake"))


def typed(proto):
    infer_types(model := ir.from_proto(proto))
    return model


def scheduled(data, **fields):
    return trial_with(probe_module("profile_schedule").tasks_in(data), **fields)


def recorded(target, trial):
    target = target_of(Settings.for_target(target)) if isinstance(target, str) else target
    return Profiler.of(target).recording(target, trial)


def test_a_schedule_gives_the_compilers_own_totals_under_the_models_names():
    data = sample("scaled-mish")
    own = json.loads(data)["taskStatistics"]
    profile = profile_of(recorded(LUNAR_LAKE, scheduled(data)), typed(scaled_mish(1)))
    total = 1000 * profile.milliseconds
    assert total == pytest.approx(own["all tasks union"], rel=0.01)
    assert total * profile.units["vector"] == pytest.approx(own["SW duration"], rel=0.01)
    assert total * profile.units["copy"] == pytest.approx(own["DMA duration without overlaps"], rel=0.01)
    on_vector_cores = {(node.name, node.operator) for node in profile.nodes if node.unit == "vector"}
    assert on_vector_cores == {("soft", "Softplus"), ("gate", "Tanh"), ("act", "Mul")}
    for shares in ([node.share for node in profile.nodes], [cause.share for cause in profile.causes], profile.map):
        assert sum(shares) == pytest.approx(1, abs=0.001)
    assert [(cause.what, cause.places) for cause in profile.causes if cause.kind == "unfused"] == [(["Mish"], 1)]


def test_the_fused_mish_has_less_work_though_its_price_is_higher():
    before, after = (scheduled(sample(name)) for name in ("scaled-mish", "fused-mish"))
    gain = gain_between(LUNAR_LAKE, [before], [after])
    assert gain.refusal is None and [work.vector_tasks for work in gain.works] == [24, 8]
    assert gain.works[1].estimate_ms > gain.works[0].estimate_ms
    assert gain_between(LUNAR_LAKE, [after], [before]).refusal is Refusal.MORE_VECTOR_WORK


def test_unpriced_tasks_are_named_and_a_lookup_is_not_priced_as_its_table():
    trial = scheduled(sample("lookup-and-norm"))
    profile = profile_of(recorded(LUNAR_LAKE, trial), typed(lookup_and_norm()))
    assert profile.unpriced == {"RMSNormalization": 8, "Cast": 6, "Gather": 2}
    assert profile.milliseconds < 0.03 and not any(cause.kind == "unfused" for cause in profile.causes)
    assert "own total is 0.29 ms" in Profiler.of(LUNAR_LAKE).profile_notes(LUNAR_LAKE, LUNAR_LAKE, trial)[1]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: "not JSON",
        lambda text: "[]",
        lambda text: text.replace("taskStatistics", "statistics"),
        lambda text: text.replace('"Shave"', '"Vector"'),
        lambda text: text.replace("?t_", "?type="),
        lambda text: json.dumps((whole := json.loads(text)) | {"taskStatistics": {"total duration": len(whole) / 100}}),
    ],
)
def test_a_schedule_of_another_format_gives_no_figure(spoil):
    trial = scheduled(spoil(sample("scaled-mish").decode()).encode())
    assert work_in(LUNAR_LAKE, trial) is None
    assert "format that npudoctor does not know" in Profiler.of(LUNAR_LAKE).why_no_profile(LUNAR_LAKE, trial)


def test_the_schedule_of_only_the_last_part_is_not_taken_for_the_models():
    assert work_in(LUNAR_LAKE, scheduled(sample("scaled-mish"), placement=Placement(4, 1, 0.9, parts=2))) is None


def test_a_copy_counts_only_while_nothing_computes():
    tasks = [Task(["c"], "", "copy", 10, 0), Task(["a"], "", "matrix", 4, 2), Task(["b"], "", "vector", 4, 4)]
    assert credits(tasks) == [4, 3, 3]


def test_a_convolution_that_lost_its_name_is_known_only_where_its_turn_is_certain():
    text = """g (float[1,2,4,4] x) => (float[1,2,4,4] y) {
        stem = Conv(x, w)  left = Conv(stem, w)  right = Conv(stem, w)  both = Add(left, right)  y = Conv(both, w) }"""
    tasks = end_to_end(Task([f"Multiply_{number}"], "Conv", "matrix", 1) for number in range(4))
    timed = timed_tasks(Recording("compiler", tasks), typed(model_from(text, w=randoms(2, 2, 1, 1))))
    assert [entry.name for entry in timed] == ["stem", "Multiply_1", "Multiply_2", "y"]


def test_a_layer_is_known_under_the_name_of_a_scale_that_went_into_it():
    tasks = end_to_end([Task(["full"], "Conv", "matrix", 1), Task(["act"], "Mul", "vector", 1)])
    assert [entry.name for entry in timed_tasks(Recording("compiler", tasks), typed(scaled_mish(1)))] == [
        "first",
        "act",
    ]


def test_the_trace_has_every_task_and_none_overlaps_in_its_lane():
    recording = recorded(LUNAR_LAKE, scheduled(sample("scaled-mish")))
    events = json.loads(trace(timed_tasks(recording, typed(scaled_mish(1))), "m"))["traceEvents"]
    slices, ends = [event for event in events if event["ph"] == "X"], {}
    assert len(slices) == len(recording.tasks) and {"soft", "gate"} <= {event["name"] for event in slices}
    for event in slices:
        assert event["ts"] >= ends.get(event["tid"], 0) - 1e-9
        ends[event["tid"]] = event["ts"] + event["dur"]


def runtime_events(provider, with_kernels, runs=4):
    """As ONNX Runtime writes them. The first run is slow, and has a kernel that prepares the weights."""
    events = [{"cat": "Api", "name": "first&Conv&Transpose", "ts": 0, "dur": 999}] * with_kernels
    for run in range(runs):
        start, slow = 1000 * run, 50 if run == 0 else 1
        for name, operator, where in (
            ("first_token_3", "Conv", provider),
            ("soft", "Softplus", "CPUExecutionProvider"),
        ):
            about = {"op_name": operator, "provider": where}
            events.append({"cat": "Node", "name": f"{name}_kernel_time", "ts": start + 1, "dur": slow, "args": about})
        events.append({"cat": "Session", "name": "model_run", "ts": start, "dur": 900})
        events += [{"cat": "Api", "name": "first_token_3&Conv&Conv2dMM", "ts": 0, "dur": 30 * slow}] * 2 * with_kernels
    return trial_with(probe_module("profile_runs").typical_run(events))


def test_a_gpus_own_times_are_used_and_never_those_of_its_launches():
    assert recorded("webgpu", runtime_events("WebGpuExecutionProvider", with_kernels=False)) is None
    recording = recorded("webgpu", runtime_events("WebGpuExecutionProvider", with_kernels=True))
    profile = profile_of(recording, typed(scaled_mish(1)))
    assert [(node.name, node.unit, node.microseconds) for node in profile.nodes] == [
        ("first", "gpu", 60),
        ("soft", "cpu", 1),
    ]
    assert [cause.kind for cause in profile.causes] == ["products", "cpu"]


def test_an_npus_counters_give_each_unit_its_busy_time():
    layers = [["first", "Convolution", "DPU", 90, 30, []], ["act", "Mish", "Shave", 70, 60, []]]
    recording = recorded("npu", trial_with({"format": "counters", "layers": layers}))
    assert profile_of(recording, typed(scaled_mish(1))).units == {"vector": 0.6667, "matrix": 0.3333}


def test_qualcomms_cycles_share_out_the_time_of_a_run():
    rows = list(csv.reader(sample("cycles").decode().splitlines()))
    tasks = recorded("snapdragon", trial_with({"format": "cycles", "runs": 2, "rows": rows})).tasks
    assert sum(task.microseconds for task in tasks) == pytest.approx((1002072 + 1289002) / 2)
    assert {"trunk/initbias", "Input"} <= {task.names[0] for task in tasks}
    assert recorded("snapdragon", trial_with({"format": "cycles", "runs": 2, "rows": [["a"], ["b"]]})) is None


def test_qualcomms_traffic_is_summed_over_the_parts_and_has_no_time():
    counts = [("spill", 5), ("fill", 5), ("write_total", 20), ("read_total", 100)] * 2
    recording = recorded("snapdragon-x-elite", trial_with({"format": "traffic", "bytes": counts}))
    assert recording.traffic == Traffic(200, 40, 10)
    assert profile_of(recording, typed(scaled_mish(1))).milliseconds is None
    assert recorded("snapdragon-x-elite", trial_with({"format": "traffic", "bytes": []})) is None


def work(ms=10, vector_ms=4, numbers=1000, **more):
    return Work(estimate_ms=ms, vector_ms=vector_ms, vector_numbers=numbers, **more)


@pytest.mark.parametrize(
    ("before", "after", "refusal"),
    [
        (work(), work(9), None),
        (work(), work(9.9), Refusal.NO_LESS_WORK),
        (work(), work(8, 2), Refusal.NO_LESS_WORK),  # only a placeholder's price fell
        (work(), work(7, 0, 0, unpriced={"RMSNormalization": 8}), Refusal.UNPRICED),
        (work(unpriced={"Cast": 8}), work(9, unpriced={"Cast": 8}), None),
        (work(unpriced={"Cast": 8}), work(9, unpriced={"Cast": 9}), Refusal.UNPRICED),
        (work(unpriced={"Where": 300}, unpriced_numbers=300), work(), None),
        (work(), work(5, 4, 2000), Refusal.MORE_VECTOR_WORK),
        (work(), work(20, 14, 300), Refusal.NO_LESS_WORK),
        (work(), work(5, on_cpu=1), Refusal.MORE_ON_CPU),
        (Work(traffic=Traffic(100, 10, 0)), Work(traffic=Traffic(70, 10, 0)), None),
        (Work(traffic=Traffic(100, 10, 0)), Work(traffic=Traffic(70, 15, 5)), Refusal.NO_LESS_WORK),
    ],
)
def test_offline_a_gain_removes_work_and_adds_none_that_is_unpriced(before, after, refusal):
    assert estimated_gain(before, after).refusal is refusal


@pytest.mark.parametrize(
    ("after", "counts"), [([8, 8.1, 8.2], True), ([6, 8, 9], False), ([9.8, 9.8, 9.8], False), ([12, 12, 12], False)]
)
def test_on_a_device_a_gain_is_more_than_the_spread(after, counts):
    assert (timed_gain([10, 10, 10.1], after).refusal is None) is counts
