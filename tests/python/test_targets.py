"""benchmarks/targets.py judges the results that `faltung bench` saves."""

import json
import math
import re
from dataclasses import asdict
from pathlib import Path

import pytest

import targets
from faltung._bench import metrics, report, summary, workloads
from faltung._bench.metrics import Metric
from faltung._bench.results import Entry, Machine, Measurement, RowResult, Run, error_measurement

MACHINE = Machine("", "", "", 2, "standard", {}, {}, None)


def saved(run):
    return json.loads(json.dumps(report.as_data(run)))


def square_suite(*leads):
    rows = [
        RowResult(row.suite, row.name, row.line, 1, 1.0, ("function",), entries)
        for row, lead in zip(workloads.matching("square"), leads, strict=False)
        for entries in [(Entry("faltung", "function", 1.0), Entry("numpy", "", lead))]
    ]
    return Run(MACHINE, rows)


def test_every_metric_is_reported_and_has_a_target():
    sources = "".join(path.read_text() for path in Path(metrics.__file__).parent.rglob("*.py"))
    reported = {Metric[name] for name in re.findall(r"\bMetric\.([A-Z0-9_]+)", sources)}
    assert reported == set(Metric) == set(targets.TARGETS)


def test_every_group_and_network_has_its_own_target():
    groups = (*summary.GROUPS, summary.FAST_GROUP)
    assert set(targets.GROUP_LEADS) == {group.title for group in groups}
    assert set(targets.NETWORK_LEADS) == set(workloads.NETWORKS)
    assert set(targets.MODEL_LEADS) == set(workloads.MODELS)
    assert set(targets.QUANTIZED_LEADS) == set(workloads.QUANTIZED)
    assert set(targets.TRAINING_LEADS) == set(workloads.TRAINING)
    rows = workloads.all_rows() + workloads.backward_rows()
    assert [group.title for group in groups if not any(map(group.covers, rows))] == []


@pytest.mark.parametrize(
    ("leads", "verdict"),
    [
        ([1.2] * 6, "met"),
        ([1.14] * 6, "missed"),
        ([2] * 5 + [0.99], "missed"),
        ([2] * 5, "not measured"),
    ],
)
def test_a_suite_needs_its_mean_its_worst_row_and_all_of_its_rows(leads, verdict):
    (found,) = targets.compare(saved(square_suite(*leads)))
    assert (found.target, found.verdict) == ("mean_lead >= 1.15, worst_lead >= 1", verdict)


def tiny_call(seconds, lead):
    return Measurement("", "", {Metric.TINY_CALL_SECONDS: seconds, Metric.TINY_CALL_LEAD: lead})


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        (Measurement("resnet50", "", {Metric.NETWORK_LEAD: 1.4}), "met"),
        (Measurement("resnet18", "", {Metric.NETWORK_LEAD: 1.3}), "missed"),
        (Measurement("", "", {Metric.BIAS_OVERHEAD: 0.03}), "met"),
        (Measurement("", "", {Metric.BIAS_OVERHEAD: 0.031}), "missed"),
        (Measurement("", "", {Metric.STEM_SCRATCH_BYTES: 2**20}), "missed"),
        (Measurement("", "", {Metric.TWO_THREAD_SPEEDUP: None}), "not measured"),
        (tiny_call(2e-6, None), "met"),
        (tiny_call(4e-6, 2), "met"),
        (tiny_call(4e-6, 1.9), "missed"),
        (error_measurement("", Metric.ERROR, 1e-6, 1e-4), "met"),
        (error_measurement("", Metric.ERROR, math.nan, 1e-4), "FAILED"),
    ],
)
def test_a_figure_is_held_to_its_bound(check, verdict):
    (found,) = targets.compare(saved(Run(MACHINE, checks=[check, Measurement("a remark", "")])))
    assert found.verdict == verdict


def test_the_script_prints_one_table_for_several_files(tmp_path, capsys):
    files = [tmp_path / "met.json", tmp_path / "missed.json"]
    for path, lead in zip(files, (1.5, 0.5), strict=True):
        path.write_text(json.dumps(saved(square_suite(*[lead] * 6))))
    targets.main(list(map(str, files)))
    _, met, missed, tally = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r"square +mean 1.50x, worst 1.50x +mean_lead >= 1.15.* met", met)
    assert (missed.split()[-1], tally) == ("missed", "1 met, 1 missed.")


@pytest.mark.parametrize("text", ["", "[]", json.dumps({"machine": asdict(MACHINE)})])
def test_the_script_names_a_file_that_holds_something_else(text, tmp_path, capsys):
    (path := tmp_path / "other.json").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        targets.main([str(path)])
    assert "other.json holds no results" in capsys.readouterr().err
