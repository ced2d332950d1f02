# Each `runbook` is a section of docs/runbook.md, where the package installs it.
# The daemons' scrape job must be named `racewatch`, and a hive's `racewatch-hive`.
groups:
  - name: racewatch
    rules:
      # No `for`: a confirmed finding is proof, and waiting adds nothing to it.
      - alert: RacewatchConfirmedFinding
        expr: racewatch_findings{verdict="confirmed", job!="racewatch-hive"} > 0
        labels:
          severity: critical
        annotations:
          summary: "racewatch confirmed a bug in {{ $labels.service }}: {{ $labels.kind }}"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchconfirmedfinding

      - alert: RacewatchDown
        expr: up{job="racewatch"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "racewatch on {{ $labels.instance }} does not answer"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchdown

      - alert: RacewatchBlind
        expr: racewatch_blind > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "racewatch cannot see all of {{ $labels.service }}: {{ $labels.reason }}"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchblind

      # The search spends close to its budget on purpose, so only a lasting excess counts.
      - alert: RacewatchOverBudget
        expr: avg_over_time(racewatch_cost_ratio[10m]) > 1.2 * avg_over_time(racewatch_budget_ratio[10m])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Watching {{ $labels.service }} costs {{ $value | humanizePercentage }}, which is over its budget"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchoverbudget

      - alert: RacewatchNoProcesses
        expr: racewatch_processes == 0 unless on (job, instance) racewatch_kill_switch_engaged == 1
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "No process on {{ $labels.instance }} matches the service {{ $labels.service }}"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchnoprocesses

      - alert: RacewatchDroppingEvents
        expr: rate(racewatch_dropped_events_total[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "racewatch keeps dropping events from {{ $labels.service }}"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchdroppingevents

      - alert: RacewatchGuardTimeouts
        expr: rate(racewatch_guard_timeouts_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A guard in {{ $labels.service }} keeps timing out, so its bug can still strike"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchguardtimeouts

      - alert: RacewatchGuardMissing
        expr: racewatch_guards_missing > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A guard in {{ $labels.service }} was refused or has given up, so its bug can still strike"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchguardmissing

      - alert: RacewatchWorkerRestarting
        expr: increase(racewatch_worker_restarts_total[15m]) > 3
        labels:
          severity: warning
        annotations:
          summary: "The worker for {{ $labels.service }} keeps restarting"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchworkerrestarting

      - alert: RacewatchStoreUnhealthy
        expr: racewatch_store_healthy == 0
        labels:
          severity: warning
        annotations:
          summary: "racewatch on {{ $labels.instance }} cannot store findings"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchstoreunhealthy

      - alert: RacewatchReloadFailed
        expr: racewatch_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "racewatch on {{ $labels.instance }} refused its new configuration"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchreloadfailed

      - alert: RacewatchKillSwitchEngaged
        expr: racewatch_kill_switch_engaged == 1
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "racewatch on {{ $labels.instance }} is switched off"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchkillswitchengaged

  - name: racewatch-hive
    rules:
      - alert: RacewatchFleetFinding
        expr: max by (service, kind) (racewatch_findings{verdict="confirmed", job="racewatch-hive"}) > 0
        labels:
          severity: critical
        annotations:
          summary: "The fleet confirmed a bug in {{ $labels.service }}: {{ $labels.kind }}"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchfleetfinding

      - alert: RacewatchHiveUnreachable
        expr: racewatch_hive_reachable == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "racewatch on {{ $labels.instance }} cannot report to its hive"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchhiveunreachable

      - alert: RacewatchHiveDown
        expr: up{job="racewatch-hive"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The hive on {{ $labels.instance }} does not answer"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchhivedown

      - alert: RacewatchHiveDatabaseUnhealthy
        expr: racewatch_hive_database_healthy == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The hive on {{ $labels.instance }} cannot use its database"
          runbook: /usr/share/doc/racewatch/runbook.md#racewatchhivedatabaseunhealthy
