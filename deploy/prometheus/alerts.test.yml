# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a confirmed finding fires at its first sample; a suspected one never does
    interval: 1m
    input_series:
      - {series: 'racewatch_findings{kind="deadlock",verdict="confirmed",service="cache"}', values: _ 1 1 0}
      - {series: 'racewatch_findings{kind="data-race",verdict="suspected",service="cache"}', values: 5x3}
    alert_rule_test:
      - {alertname: RacewatchConfirmedFinding, eval_time: 0m, exp_alerts: []}
      - {alertname: RacewatchConfirmedFinding, eval_time: 3m, exp_alerts: []}
      - alertname: RacewatchConfirmedFinding
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, kind: deadlock, verdict: confirmed, service: cache}
            exp_annotations:
              summary: "racewatch confirmed a bug in cache: deadlock"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchconfirmedfinding

  - name: only racewatch's own job counts as down
    interval: 1m
    input_series:
      - {series: 'up{instance="a",job="racewatch"}', values: 0x10}
      - {series: 'up{instance="b",job="node"}', values: 0x10}
    alert_rule_test:
      - {alertname: RacewatchDown, eval_time: 4m, exp_alerts: []}
      - alertname: RacewatchDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, job: racewatch}
            exp_annotations:
              summary: "racewatch on a does not answer"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchdown

  - name: lasting blindness names its reason
    interval: 1m
    input_series:
      - {series: 'racewatch_blind{service="cache",reason="refused"}', values: 1x20}
    alert_rule_test:
      - {alertname: RacewatchBlind, eval_time: 14m, exp_alerts: []}
      - alertname: RacewatchBlind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, service: cache, reason: refused}
            exp_annotations:
              summary: "racewatch cannot see all of cache: refused"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchblind

  - name: a lasting excess fires; spending the whole budget does not
    interval: 1m
    input_series:
      - {series: 'racewatch_cost_ratio{service="cache"}', values: 0.02x20}
      - {series: 'racewatch_budget_ratio{service="cache"}', values: 0.01x20}
      - {series: 'racewatch_cost_ratio{service="shop"}', values: 0.011x20}
      - {series: 'racewatch_budget_ratio{service="shop"}', values: 0.01x20}
    alert_rule_test:
      - {alertname: RacewatchOverBudget, eval_time: 9m, exp_alerts: []}
      - alertname: RacewatchOverBudget
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, service: cache}
            exp_annotations:
              summary: "Watching cache costs 2%, which is over its budget"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchoverbudget

  - name: a service with no process fires, unless the kill switch explains it
    interval: 1m
    input_series:
      - {series: 'racewatch_processes{instance="a",job="racewatch",service="cache"}', values: 0x70}
      - {series: 'racewatch_processes{instance="b",job="racewatch",service="cache"}', values: 0x70}
      - {series: 'racewatch_kill_switch_engaged{instance="b",job="racewatch"}', values: 1x70}
    alert_rule_test:
      - {alertname: RacewatchNoProcesses, eval_time: 59m, exp_alerts: []}
      - alertname: RacewatchNoProcesses
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: info, instance: a, job: racewatch, service: cache}
            exp_annotations:
              summary: "No process on a matches the service cache"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchnoprocesses

  - name: steady drops fire; one burst does not
    interval: 1m
    input_series:
      - {series: 'racewatch_dropped_events_total{service="cache"}', values: 0+10x20}
      - {series: 'racewatch_dropped_events_total{service="shop"}', values: 0 900x20}
    alert_rule_test:
      - {alertname: RacewatchDroppingEvents, eval_time: 15m, exp_alerts: []}
      - alertname: RacewatchDroppingEvents
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, service: cache}
            exp_annotations:
              summary: "racewatch keeps dropping events from cache"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchdroppingevents

  - name: steady timeouts fire; one does not
    interval: 1m
    input_series:
      - {series: 'racewatch_guard_timeouts_total{service="cache"}', values: 0+1x20}
      - {series: 'racewatch_guard_timeouts_total{service="shop"}', values: 0 1x20}
    alert_rule_test:
      - {alertname: RacewatchGuardTimeouts, eval_time: 10m, exp_alerts: []}
      - alertname: RacewatchGuardTimeouts
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, service: cache}
            exp_annotations:
              summary: "A guard in cache keeps timing out, so its bug can still strike"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchguardtimeouts

  - name: a guard that stays missing fires; one that is late does not
    interval: 1m
    input_series:
      - {series: 'racewatch_guards_missing{service="cache"}', values: 1x10}
      - {series: 'racewatch_guards_missing{service="shop"}', values: 1 0x9}
    alert_rule_test:
      - alertname: RacewatchGuardMissing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, service: cache}
            exp_annotations:
              summary: "A guard in cache was refused or has given up, so its bug can still strike"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchguardmissing

  - name: a crash loop fires; one restart does not
    interval: 1m
    input_series:
      - {series: 'racewatch_worker_restarts_total{service="cache"}', values: 0+1x10}
      - {series: 'racewatch_worker_restarts_total{service="shop"}', values: 0 1x10}
    alert_rule_test:
      - {alertname: RacewatchWorkerRestarting, eval_time: 2m, exp_alerts: []}
      - alertname: RacewatchWorkerRestarting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, service: cache}
            exp_annotations:
              summary: "The worker for cache keeps restarting"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchworkerrestarting

  - name: a failing store fires at once
    interval: 1m
    input_series:
      - {series: 'racewatch_store_healthy{instance="a"}', values: 1 0}
    alert_rule_test:
      - {alertname: RacewatchStoreUnhealthy, eval_time: 0m, exp_alerts: []}
      - alertname: RacewatchStoreUnhealthy
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "racewatch on a cannot store findings"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchstoreunhealthy

  - name: a refused configuration fires if it is not mended
    interval: 1m
    input_series:
      - {series: 'racewatch_config_last_reload_successful{instance="a"}', values: 1 0x10}
    alert_rule_test:
      - {alertname: RacewatchReloadFailed, eval_time: 5m, exp_alerts: []}
      - alertname: RacewatchReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "racewatch on a refused its new configuration"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchreloadfailed

  - name: a forgotten kill switch fires
    interval: 1m
    input_series:
      - {series: 'racewatch_kill_switch_engaged{instance="a"}', values: 1x70}
    alert_rule_test:
      - {alertname: RacewatchKillSwitchEngaged, eval_time: 59m, exp_alerts: []}
      - alertname: RacewatchKillSwitchEngaged
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations:
              summary: "racewatch on a is switched off"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchkillswitchengaged

  - name: two replicas of a hive page once
    interval: 1m
    input_series:
      - {series: 'racewatch_findings{job="racewatch-hive",instance="a",service="shop",kind="data-race",verdict="confirmed"}', values: 0 1x5}
      - {series: 'racewatch_findings{job="racewatch-hive",instance="b",service="shop",kind="data-race",verdict="confirmed"}', values: 0 1x5}
      - {series: 'racewatch_findings{job="racewatch-hive",instance="a",service="shop",kind="data-race",verdict="suspected"}', values: 3x6}
    alert_rule_test:
      - {alertname: RacewatchFleetFinding, eval_time: 0m, exp_alerts: []}
      - {alertname: RacewatchConfirmedFinding, eval_time: 2m, exp_alerts: []}
      - alertname: RacewatchFleetFinding
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, service: shop, kind: data-race}
            exp_annotations:
              summary: "The fleet confirmed a bug in shop: data-race"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchfleetfinding

  - name: a hive that stays out of reach fires, and a short outage does not
    interval: 1m
    input_series:
      - {series: 'racewatch_hive_reachable{instance="a"}', values: 1 0x20}
      - {series: 'racewatch_hive_reachable{instance="b"}', values: 1 0x10 1x10}
    alert_rule_test:
      - {alertname: RacewatchHiveUnreachable, eval_time: 15m, exp_alerts: []}
      - alertname: RacewatchHiveUnreachable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "racewatch on a cannot report to its hive"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchhiveunreachable

  - name: a replica that is down fires
    interval: 1m
    input_series:
      - {series: 'up{job="racewatch-hive",instance="a"}', values: 1 0x10}
    alert_rule_test:
      - {alertname: RacewatchHiveDown, eval_time: 5m, exp_alerts: []}
      - {alertname: RacewatchDown, eval_time: 6m, exp_alerts: []}
      - alertname: RacewatchHiveDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: racewatch-hive, instance: a}
            exp_annotations:
              summary: "The hive on a does not answer"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchhivedown

  - name: a hive without its database fires
    interval: 1m
    input_series:
      - {series: 'racewatch_hive_database_healthy{instance="a"}', values: 1 0x10}
    alert_rule_test:
      - {alertname: RacewatchHiveDatabaseUnhealthy, eval_time: 5m, exp_alerts: []}
      - alertname: RacewatchHiveDatabaseUnhealthy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "The hive on a cannot use its database"
              runbook: /usr/share/doc/racewatch/runbook.md#racewatchhivedatabaseunhealthy
