"""Against a real API server, HPA controller and Prometheus, under the RBAC of deploy/."""

import json
import re
import signal
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from autoscale.kube.pods import POD_CPU, POD_RATE, PODS
from autoscale.kube.shop import BALLAST, CLUSTER, HPAS, LEASE, MANAGED, OWNERS
from waiting import until

import gapwatch
from gapwatch import GapwatchError
from gapwatch.autoscale.control import guardrail
from gapwatch.autoscale.control.rule import Rule
from gapwatch.autoscale.kube.api import Api
from gapwatch.autoscale.kube.hpas import Hpas
from gapwatch.autoscale.kube.prometheus import Prometheus
from gapwatch.cli.main import main

DEPLOY = Path(__file__).parents[3] / "deploy"
HPA = "horizontalpodautoscalers"


def hpas(shop, account="controller"):
    return Hpas(Api(account, shop.kubeconfig, False, writable=True), ["shop"], "gapwatch/autoscaler")


def steer(shop, bounds, names=MANAGED):
    """Leave bounds behind, as a controller that died would."""
    hands = hpas(shop)
    hands.write([(hpa, bounds) for hpa in hands.survey() if hpa.name in names], lambda: True)
    assert all(shop.bounds(name) == bounds for name in names)


def patches(shop):
    return [
        name
        for _, verb, resource, name, status in shop.audit()
        if (verb, resource, status) == ("patch", HPA, 200)
    ]


def changes_of(shop, name):
    return [row for row in shop.rows("changes") if row["hpa"] == f"shop/{name}"]


def reasons(shop, name):
    return [row["reason"] for row in changes_of(shop, name)]


def use_real_rates(shop, more=""):
    shop.settings(more, steady=False)
    until(lambda: shop.plane.pods.unchanged_s() > 4.5)  # longer than any window


def test_shadow_writes_nothing_and_logs_what_scan_and_gate_read(shop, caplog):
    use_real_rates(shop)
    finish = shop.start(shop.run, apply=False, ballast=True)  # with an account that could write
    whole = "forecast_15", "met_slo", "covered"
    payments, *_ = until(
        lambda: [row for row in shop.rows("domains") if row["tier"] == "P0" and all(map(row.get, whole))]
    )
    result = finish()

    assert {verb for _, verb, *_ in shop.audit()} == {"list"}
    assert shop.plain() and shop.ballast() == 0
    assert result.managed == ["shop/checkout", "shop/ledger", "shop/wiki"] and not result.applied
    changes = shop.rows("changes")
    assert {(row["hpa"], row["reason"], row["applied"]) for row in changes} >= {
        (key, "policy", False) for key in result.managed
    }
    assert payments["requests_per_s"] == pytest.approx(2 * PODS * POD_RATE)
    assert payments["demand_cores"] == pytest.approx(2 * PODS * POD_CPU)
    assert (payments["requested_cores"], payments["pending_cores"], payments["error_rate"]) == (4, 0, 0)
    assert payments["latency_ratio"] == pytest.approx(0.099 / 0.25)
    assert result.forecaster == "smoothing" and "exponential smoothing" in caplog.text
    assert gapwatch.scan(shop.out / "domains", out=shop.folder / "audit").rows == len(shop.rows("domains"))
    assert gapwatch.scan(shop.out / "changes", out=shop.folder / "audit").rows == len(changes)
    ruling = gapwatch.gate(shop.out / "domains", DEPLOY / "shadow.toml")
    assert len(ruling.gates) == 4 and ruling.verdict is not gapwatch.Verdict.PASS  # seconds prove nothing


def test_the_real_hpa_obeys_and_sigterm_restores(shop):
    paths = {}
    for name, replicas in {"checkout": 2, "ledger": 45}.items():
        pods = {
            "metadata": {"labels": {"app": name}},
            "spec": {"containers": [{"name": "app", "image": "none"}]},
        }
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pods}
        about = {"name": name, "namespace": "shop"}
        paths[name] = shop.plane.apply(
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": about, "spec": spec}
        )
    shop.add("extra", None)
    controller = shop.spawn("run", "--apply", "--ballast", "--canary=payments")

    def obeyed(name):
        low, high = shop.bounds(name)
        return shop.steered(name) and low <= shop.plane.call("GET", paths[name])["spec"]["replicas"] <= high

    until(lambda: obeyed("checkout") and obeyed("ledger") and shop.ballast() > 0)
    assert shop.record("checkout")["original"] == list(OWNERS)
    controller.send_signal(signal.SIGTERM)
    result = json.loads(controller.communicate(timeout=60)[0])

    assert controller.returncode == 0 and sorted(result["restored"]) == ["shop/checkout", "shop/ledger"]
    assert shop.plain() and shop.ballast() == 0
    assert set(patches(shop)) == {"checkout", "ledger"}, "neither the other domain nor the unlabelled HPA"
    assert "holderIdentity" not in shop.plane.call("GET", LEASE)["spec"]
    assert {row["domain"]: row["role"] for row in shop.rows("domains")} == {
        "payments": "canary",
        "internal": "bystander",
    }
    assert len(gapwatch.gate(shop.out / "domains", DEPLOY / "canary.toml").gates) == 3


def test_sigterm_lets_the_tick_end_and_a_second_one_does_not(shop, monkeypatch, capsys):
    def run(signals):
        def signalled(*args):
            for _ in range(signals):
                signal.raise_signal(signal.SIGTERM)
            return deploy(*args)

        monkeypatch.setattr(Rule, "deploy", signalled)
        assert main([*shop.words("run"), "--apply"]) == 0 and shop.plain()
        return json.loads(capsys.readouterr().out)["ticks"]

    deploy = Rule.deploy
    monkeypatch.chdir(shop.folder)

    assert run(signals=2) == 0 < run(signals=1)


def test_bounds_return_after_kill_9_by_a_light_watchdog(shop):
    controller = shop.spawn("run", "--apply", "--ballast")
    until(lambda: shop.steered() and shop.ballast() > 0)
    watchdog = shop.spawn("watchdog", "--every=0.1")
    until(lambda: "Watching" in (shop.folder / "watchdog.log").read_text())
    assert shop.watchdog(once=True).restored == [] and shop.steered(), "a living controller is left alone"

    controller.kill()
    controller.wait()
    shop.shorten_lease()
    until(lambda: shop.plain() and shop.ballast() == 0)
    watchdog.terminate()

    assert json.loads(watchdog.communicate(timeout=60)[0])["restored"] == [f"shop/{name}" for name in MANAGED]
    imported = set(re.findall(r"\| +(\w+)$", (shop.folder / "watchdog.log").read_text(), re.MULTILINE))
    assert "kubernetes" in imported
    assert not imported & {"numba", "torch", "lightgbm", "numpy", "polars"}


def test_a_slow_answer_does_not_move_the_window_past_the_newest_sample(shop, monkeypatch):
    def post(self, name, *args, post=Prometheus._post):
        time.sleep(0.4 * (name == "newest"))
        return post(self, name, *args)

    monkeypatch.setattr(Prometheus, "_post", post)
    use_real_rates(shop)
    with shop.plane.pods.turn:
        shop.run(apply=False, ticks=1)

    assert shop.rows("domains")[-1]["requests_per_s"] == pytest.approx(PODS * POD_RATE)


def test_scrapes_that_stop_and_resume_are_not_a_fall_in_traffic(shop, caplog):
    def demands():
        return [row["demand_cores"] for row in shop.rows("domains") if row["domain"] == "internal"]

    use_real_rates(shop)
    path, pods = shop.folder / "settings.toml", shop.plane.pods
    path.write_text(path.read_text().replace("window_s = 1", "window_s = 2"))
    shop.start(shop.run)
    until(shop.steered)

    pods.set("stale")
    shop.wait_ticks(12)  # traffic is read at every sixth
    until(lambda: pods.unchanged_s() > 4)  # longer than the CPU's window, and less than stale_s
    assert "has a gap" not in caplog.text
    with pods.turn:  # so that the gap cannot slip out of the window unseen
        pods.set()
        until(pods.send)
        until(pods.send)
        until(lambda: "has a gap" in caplog.text and not demands()[-1])
    until(lambda: shop.steered() and demands()[-1])

    assert min(filter(None, demands())) == pytest.approx(PODS * POD_CPU, rel=0.01)


def test_a_restart_knows_the_owners_bounds_from_ours(shop):
    steer(shop, (3, 3))

    finish = shop.start(shop.run, canary=["payments"])
    until(lambda: shop.plain("wiki") and shop.bounds("checkout")[0] > 3)

    assert shop.record("checkout")["original"] == list(OWNERS)
    finish()
    assert reasons(shop, "wiki") == ["not in the canary"]
    assert shop.plain()


def test_only_changed_bounds_are_written_the_most_urgent_first(shop, monkeypatch):
    monkeypatch.setattr("gapwatch.autoscale.kube.hpas.PAGE", 2)
    (shop.folder / "cluster.toml").write_text(CLUSTER + "hpa.patches_per_s = 0.1")  # one a tick
    shop.edit("checkout", metadata={"labels": {"gapwatch/domain": "internal"}})
    shop.start(shop.run)
    until(shop.steered)
    shop.wait_ticks(7)

    assert patches(shop)[0] == "ledger" and sorted(patches(shop)) == sorted(MANAGED)


def test_a_hung_policy_loses_the_lease(shop, monkeypatch):
    shop.settings("lease_s = 2")
    shop.start(shop.run)
    until(shop.steered)
    freed, deploy = threading.Event(), Rule.deploy
    monkeypatch.setattr(Rule, "deploy", lambda *args: freed.wait() and deploy(*args))
    try:
        shop.start(shop.watchdog)
        until(shop.plain)
    finally:
        freed.set()

    assert until(lambda: shop.steered() and shop.record("wiki"))["original"] == list(OWNERS)


def test_a_controller_that_loses_the_lease_stops_writing(shop, caplog):
    finish = shop.start(shop.run)
    until(shop.steered)
    shop.plane.edit(LEASE, {"spec": {"holderIdentity": "successor", "leaseDurationSeconds": 600}})
    until(lambda: "Standing by" in caplog.text)
    written = patches(shop)
    shop.add("extra", "internal")
    looks = len(shop.audit())
    until(lambda: len(shop.audit()) > looks + 6)

    assert finish().restored == [], "the bounds are now the successor's to keep"
    assert patches(shop) == written and shop.steered() and shop.plain("extra")


def test_the_guardrail_reverts_and_a_new_hpa_does_not_lift_that(shop, monkeypatch, caplog):
    monkeypatch.setitem(guardrail.LADDERS, "P0", ((guardrail.Rung.REVERT, 2.0, 0.2),))
    shop.start(shop.run)
    until(shop.steered)

    shop.plane.pods.set(slow={"checkout"})
    until(lambda: shop.plain("checkout", "ledger") and any(row["error_rate"] for row in shop.rows("domains")))
    shop.plane.pods.set()
    shop.add("extra", "internal")
    until(lambda: shop.steered("extra"))

    assert shop.plain("checkout", "ledger") and shop.steered("wiki")
    assert (
        reasons(shop, "ledger")[-1] == "guardrail revert" and "Guardrail for payments: revert" in caplog.text
    )
    assert max(row["error_rate"] or 0 for row in shop.rows("domains")) == pytest.approx(0.1)
    assert "vacant" not in caplog.text, "a domain with no applications is not a silent one"


@pytest.mark.parametrize(
    ("fault", "message"),
    [("down", "did not answer"), ("empty", "has no request metrics"), ("stale", "is stale")],
)
def test_without_telemetry_ceilings_return_and_floors_stay(shop, caplog, fault, message):
    shop.settings("prometheus.stale_s = 0.7", steady=False)
    shop.start(shop.run)
    until(shop.steered)

    shop.prometheus.plugged = fault != "down"
    shop.plane.pods.set("live" if fault == "down" else fault)
    shop.wait_ticks(2)  # until then, samples that were merely late could pass for the fault
    until(lambda: message in caplog.text and shop.rows("domains")[-1]["blind_share"] == 1)
    until(lambda: all(reasons(shop, name)[-1:] == ["no telemetry"] for name in MANAGED))

    assert all(OWNERS[0] < low and high == OWNERS[1] for low, high in map(shop.bounds, MANAGED))
    assert [shop.rows("domains")[-1][name] for name in ("demand_cores", "covered")] == [None, None]
    shop.prometheus.plugged = True
    shop.plane.pods.set()
    until(shop.steered)


def test_starting_without_prometheus_hands_back_what_was_left(shop, caplog):
    steer(shop, (3, 3))
    shop.prometheus.plugged = False

    shop.start(shop.run)

    until(shop.plain)
    assert "did not answer" in caplog.text


def test_the_api_server_going_away_is_outlasted(shop, caplog):
    finish = shop.start(shop.run)
    until(shop.steered)

    shop.api.plugged = False
    until(lambda: re.search("Cluster: .* gave no usable answer", caplog.text))
    shop.edit("wiki", spec={"minReplicas": 3, "maxReplicas": 70})
    with pytest.raises(GapwatchError, match="gave no usable answer"):
        shop.run()
    shop.api.plugged = True
    until(lambda: "Cluster: back to normal" in caplog.text and not shop.record("wiki"))
    assert shop.steered("checkout") and shop.bounds("wiki") == (3, 70)

    shop.api.plugged = False
    assert finish().problems, "bounds that could not be restored are not reported as restored"
    shop.api.plugged = True
    shop.shorten_lease()
    assert shop.watchdog(once=True).restored == ["shop/checkout", "shop/ledger"]
    assert shop.plain("checkout", "ledger") and shop.bounds("wiki") == (3, 70)


def test_hpas_deleted_unlabelled_and_edited_mid_run(shop, caplog):
    shop.settings("yield_s = 1.5")
    finish = shop.start(shop.run)
    until(shop.steered)

    shop.plane.call("DELETE", f"{HPAS}/ledger")
    shop.edit("wiki", metadata={"labels": {"gapwatch/domain": None}})
    shop.edit("checkout", spec={"maxReplicas": 80})
    until(lambda: shop.plain("wiki") and "owner's edit" in reasons(shop, "checkout"))
    shop.add("ledger", "payments", bounds=(1, 4))

    until(lambda: shop.bounds("ledger") == (4, 4) and shop.steered("checkout"))
    assert "shop/checkout was edited" in caplog.text and "No longer managed: shop/ledger" in caplog.text
    yielded = {
        (row["min"], row["max"]) for row in changes_of(shop, "checkout") if row["reason"] == "owner's edit"
    }
    assert yielded == {(2, 80)}
    finish()
    assert [shop.bounds(name) for name in MANAGED] == [(2, 80), (1, 4), OWNERS]


def test_a_restore_never_overwrites_an_owners_edit(shop):
    shop.add("extra", "internal")
    steer(shop, (5, 9), [*MANAGED, "extra"])
    hands = hpas(shop, "watchdog")
    before_the_edits = hands.survey()
    applied = {
        "kubectl.kubernetes.io/last-applied-configuration": '{"spec": {"minReplicas": 2, "maxReplicas": 9}}'
    }
    shop.edit("checkout", spec={"minReplicas": 7})
    shop.add("ledger", "payments", bounds=(5, 9))  # the very values that stand, by a server-side apply
    shop.edit("wiki", metadata={"annotations": applied}, spec={"minReplicas": 2})  # and by a client-side one
    shop.plane.call("DELETE", f"{HPAS}/extra")

    restored, errors = hands.restore(before_the_edits, lambda: True)

    assert len(restored) == 3 and not errors
    assert [shop.bounds(name) for name in MANAGED] == [(7, 50), (5, 9), (2, 9)]


def test_the_watchdog_restores_when_the_lease_is_deleted(shop, manifests):
    steer(shop, (5, 9))
    shop.plane.call("DELETE", LEASE)
    try:
        with pytest.raises(GapwatchError, match="There is no Lease gapwatch/autoscaler"):
            shop.run(ticks=1)
        assert len(shop.watchdog(once=True).restored) == 3 and shop.plain()
    finally:
        shop.plane.apply(next(manifest for manifest in manifests if manifest["kind"] == "Lease"))


def test_a_conflict_is_retried_unless_the_owner_changed_the_terms(shop):
    hands = hpas(shop)
    before_the_edits = hands.survey()
    shop.edit("checkout", metadata={"annotations": {"team": "till"}})
    shop.edit("ledger", spec={"maxReplicas": 6})
    shop.edit("wiki", metadata={"labels": {"gapwatch/domain": None}})

    hands.write([(hpa, (5, 9)) for hpa in before_the_edits], lambda: True)

    assert [shop.bounds(name) for name in MANAGED] == [(5, 9), (2, 6), OWNERS]


def test_a_restore_outlasts_a_run_of_conflicts(shop, monkeypatch):
    steer(shop, (5, 9), ["wiki"])
    rivals, patch = list("abcde"), Api.patch

    def overtaken(*args):
        if rivals:
            shop.edit("wiki", metadata={"annotations": {"touched": rivals.pop()}})
        return patch(*args)

    monkeypatch.setattr(Api, "patch", overtaken)

    assert shop.watchdog(once=True).problems == [] and shop.plain() and not rivals


def test_throttled_writes_wait_and_go_through(shop):
    version = "flowcontrol.apiserver.k8s.io/v1"
    one_at_a_time = {
        "nominalConcurrencyShares": 0,
        "borrowingLimitPercent": 0,
        "limitResponse": {"type": "Reject"},
    }
    rule = {
        "subjects": [
            {"kind": "ServiceAccount", "serviceAccount": {"namespace": "gapwatch", "name": "watchdog"}}
        ],
        "resourceRules": [{"verbs": ["patch"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}],
    }
    specs = {
        "PriorityLevelConfiguration": {"type": "Limited", "limited": one_at_a_time},
        "FlowSchema": {
            "priorityLevelConfiguration": {"name": "slow"},
            "matchingPrecedence": 500,
            "rules": [rule],
        },
    }
    paths = [
        shop.plane.apply({"apiVersion": version, "kind": kind, "metadata": {"name": "slow"}, "spec": spec})
        for kind, spec in specs.items()
    ]

    def throttled():
        steer(shop, (5, 9))
        assert shop.watchdog(once=True).problems == [] and shop.plain()
        return any(status == 429 for *_, status in shop.audit())

    try:
        until(throttled)
    finally:
        for path in paths:
            shop.plane.call("DELETE", path)


def test_hpas_that_are_not_safe_to_manage_are_named_and_left(shop):
    keda = {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "name": "a",
        "uid": "1",
        "controller": True,
    }
    shop.add("typo", "paymnets")
    shop.add("keda", "payments", ownerReferences=[keda])
    shop.add("twin", "payments", workload="ledger")
    shop.add("unseen", "payments")
    shop.add("extra", "payments", annotations={"gapwatch/bounds": '{"format": 2}'})

    result = shop.run(ticks=2)

    whys = {
        "typo": "'paymnets'",
        "keda": "ScaledObject",
        "twin": "another HPA",
        "ledger": "another HPA",
        "unseen": "cpu_request",
        "extra": "another format",
    }
    assert len(result.skipped) == len(whys)
    assert all(why in result.skipped[f"shop/{name}"] for name, why in whys.items())
    assert not set(patches(shop)) & set(whys)
    assert ["shop/extra" in problem for problem in result.problems] == [True]


def test_a_fleet_that_outgrows_the_pool_is_handed_back(shop, caplog):
    shop.start(shop.run)
    until(shop.steered)

    shop.add("extra", "internal", bounds=(500, 600))

    until(shop.plain)
    assert "minReplicas come to" in caplog.text


def test_a_forecaster_is_fitted_to_history_saved_and_read_back(shop):
    now = datetime.now(UTC)
    wave = "100 + 30 * sin(vector(time() / 13751)) + 5 * sin(vector(time() * time()))"
    query = f'label_replace(label_replace({wave}, "namespace", "shop", "", ""), "workload", "wiki", "", "")'
    path = shop.folder / "settings.toml"
    path.write_text(path.read_text().replace("0.01", "3.2").replace("$replicas * 25", query))

    def forecast(**options):
        seen = len(shop.rows("domains"))
        finish = shop.start(shop.run, context="shadow", apply=False, **options)
        rows = until(lambda: [row for row in shop.rows("domains")[seen:] if row["forecast_15"]])
        assert finish().forecaster == "boosted"
        return rows[-1]["forecast_15"]

    ordinary = forecast()
    start, end = (now + timedelta(minutes=minutes) for minutes in (10, 60))
    with path.open("a") as file:
        file.write(f"[[event]]\ndomain = 'internal'\nstart = {start}\nend = {end}\nfactor = 2\n")

    assert ordinary == pytest.approx(100 + 30 * np.sin(now.timestamp() / 13751), abs=15)
    assert forecast(forecaster=shop.out / "forecaster.bin") > 1.5 * ordinary


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ("queries.cpu = 'sum('", {}, "refused the query `cpu`"),
        ("probe.errors = 'sum('", {}, "refused the query `errors`"),
        ("", {"context": "shadow"}, "403.*deploy/rbac.yaml"),
    ],
)
def test_a_bad_query_or_account_is_refused_at_the_start(shop, settings, options, message):
    shop.settings(settings, steady=False)

    with pytest.raises(GapwatchError, match=message):
        shop.run(ticks=1, **options)

    assert shop.plain()


def test_every_permission_that_is_granted_is_used(shop, manifests):
    shop.run(context="shadow", apply=False, ticks=1)
    until(lambda: shop.run(ballast=True, ticks=1).restored)
    for account in ("controller", "watchdog"):
        steer(shop, (5, 9))
        found = hpas(shop, account).survey()
        shop.edit("wiki", metadata={"annotations": {"touched": account}})
        hpas(shop, account).restore(found, lambda: True)
    shop.plane.edit(BALLAST, {"spec": {"replicas": 1}})
    shop.watchdog(once=True)

    rules = {manifest["metadata"]["name"]: manifest["rules"] for manifest in manifests if "rules" in manifest}
    granted = {
        (subject["name"], verb, resource.partition("/")[0])
        for binding in manifests
        for subject in binding.get("subjects", [])
        for rule in rules[binding["roleRef"]["name"]]
        for verb in rule["verbs"]
        for resource in rule["resources"]
    }
    assert {request[:3] for request in shop.audit()} == granted
