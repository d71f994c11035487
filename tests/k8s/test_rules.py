"""The alert rules, under promtool. test_pods.py checks that the metrics they name exist."""

import subprocess

import pytest
import yaml

from tests.k8s.rendering import ROOT
from tests.support.needs import need

RULES = yaml.safe_load((ROOT / "k8s/components/monitoring/rules.yaml").read_text())["spec"]
ALERTS = [rule["alert"] for group in RULES["groups"] for rule in group["rules"]]

# An hour of a sound fleet, by the minute. Callers' mistakes and a lag of one version are normal.
HEALTHY = {
    'up{container="plyfleet"}': "1+0x60",
    "plyfleet_redis_up{}": "1+0x60",
    "plyfleet_workers{}": "1+0x60",
    "plyfleet_serving{}": "1+0x60",
    "plyfleet_requests_total{}": "0+100x60",
    'plyfleet_errors_total{code="bad_request"}': "0+50x60",
    'plyfleet_errors_total{code="model_error"}': "0+1x60",
    'plyfleet_gateway_responses_total{status="200"}': "0+100x60",
    'plyfleet_gateway_responses_total{status="503"}': "0+1x60",
    'plyfleet_queue_wait_seconds_bucket{le="0.1"}': "0+100x60",
    'plyfleet_queue_wait_seconds_bucket{le="5"}': "0+100x60",
    'plyfleet_queue_wait_seconds_bucket{le="+Inf"}': "0+100x60",
    "plyfleet_current_version{}": "1+1x60",
    "plyfleet_served_version{}": "0+1x60",
    "plyfleet_backlog_episodes{}": "5+0x60",
    "plyfleet_trainers{}": "1+0x60",
    "plyfleet_trainer_untrained_episodes{}": "300+0x60",
    "plyfleet_trainer_episodes_per_round{}": "200+0x60",
    "plyfleet_trainer_steps_total{}": "0+100x60",
    "plyfleet_elo_low{}": "100+1x60",
    "plyfleet_elo_high{}": "300+1x60",
}
FAULTS = {
    "PlyfleetPodDown": {'up{container="plyfleet"}': "0+0x60"},
    "PlyfleetRedisUnreachable": {"plyfleet_redis_up{}": "0+0x60"},
    "PlyfleetNoWorker": {"plyfleet_workers{}": "0+0x60"},
    "PlyfleetModelNotLoaded": {"plyfleet_serving{}": "0+0x60"},
    "PlyfleetRequestsFailing": {'plyfleet_errors_total{code="model_error"}': "0+10x60"},
    "PlyfleetGatewayFailing": {'plyfleet_gateway_responses_total{status="503"}': "0+10x60"},
    "PlyfleetQueueSlow": {'plyfleet_queue_wait_seconds_bucket{le="0.1"}': "0+50x60"},
    "PlyfleetWorkerStale": {"plyfleet_served_version{}": "0+0x60"},
    "PlyfleetNoTrainer": {"plyfleet_trainers{}": "0+0x60"},
    "PlyfleetTrainerStalled": {"plyfleet_trainer_steps_total{}": "7+0x60"},
    "PlyfleetRatingFalling": {
        "plyfleet_elo_low{}": "500+0x10 100+0x49",
        "plyfleet_elo_high{}": "700+0x10 300+0x49",
    },
}


@pytest.fixture
def promtool(tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(RULES))

    def run(*words):
        command = [need("promtool"), *words]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def case(series, firing):
    inputs = [
        {"series": name.replace("{", '{namespace="n",model="m",pod="p",'), "values": values}
        for name, values in series.items()
    ]
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "1h",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing],
    }
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}


def test_the_rules_are_valid(promtool):
    assert f"{len(ALERTS)} rules found" in promtool("check", "rules", "rules.yaml")


def test_each_alert_fires_for_its_own_fault_alone(promtool, tmp_path):
    cases = [case(HEALTHY, []), *(case(HEALTHY | FAULTS[name], [name]) for name in ALERTS)]
    (tmp_path / "cases.yaml").write_text(
        yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": cases})
    )
    assert "SUCCESS" in promtool("test", "rules", "cases.yaml")


def test_the_manual_lists_every_alert():
    page = (ROOT / "docs/kubernetes.md").read_text()
    assert [name for name in ALERTS if f"`{name}`" not in page] == []
