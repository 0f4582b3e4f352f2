# Prometheus alert rules for pawl. Each runbook_url is relative to the root of this
# repository: put the address at which you publish it in front.
groups:
  - name: pawl
    rules:
      - alert: PawlFailing
        # The other kinds that stop work have alerts of their own.
        expr: pawl_problem{verdict="failing", kind!~"breaker_open|handler_stuck|partition_stalled"} == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Group {{ $labels.group }} cannot work: {{ $labels.kind }}."
          runbook_url: docs/runbook.md#pawlfailing

      - alert: PawlNotRunning
        expr: pawl_phase{phase="running"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A consumer of group {{ $labels.group }} is not running, though its process is."
          runbook_url: docs/runbook.md#pawlnotrunning

      - alert: PawlGroupGone
        # A process that is dead reports no lag.
        expr: count by (group) (last_over_time(pawl_phase{phase="running"}[1h])) unless count by (group) (pawl_phase{phase="running"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No instance of group {{ $labels.group }} is reporting."
          runbook_url: docs/runbook.md#pawlgroupgone

      - alert: PawlPartitionStalled
        expr: max by (group, topic) (pawl_stalled_seconds) > clamp_min(max by (group, topic) (pawl_handler_time_limit_seconds), 60)
        labels: {severity: critical}
        annotations:
          summary: "A partition of {{ $labels.topic }} has stalled in group {{ $labels.group }}."
          runbook_url: docs/runbook.md#pawlpartitionstalled

      - alert: PawlBreakerOpen
        expr: max by (group, topic) (pawl_breaker_open) == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The breaker of {{ $labels.topic }} stays open in group {{ $labels.group }}."
          runbook_url: docs/runbook.md#pawlbreakeropen

      - alert: PawlHandlerStuck
        expr: pawl_stuck_handlers > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "A handler of {{ $labels.topic }} ignores its cancelled context."
          runbook_url: docs/runbook.md#pawlhandlerstuck

      - alert: PawlRecordsLost
        # increase misses what happens before the first scrape, such as at a takeover.
        expr: |
          count by (group, topic) (
            increase(pawl_lost_records_total[1h]) > 0
            or increase(pawl_truncated_records_total[1h]) > 0
            or increase(pawl_recreated_partitions_total[1h]) > 0
            or pawl_problem{kind="records_lost"}
          )
        labels: {severity: critical}
        annotations:
          summary: "Kafka has lost records of {{ $labels.topic }} that concern group {{ $labels.group }}."
          runbook_url: docs/runbook.md#pawlrecordslost

      - alert: PawlOutboxAgeing
        expr: max by (group) (pawl_outbox_age_seconds) > 60
        labels: {severity: critical}
        annotations:
          summary: "A record has been in the outbox of group {{ $labels.group }} for over a minute."
          runbook_url: docs/runbook.md#pawloutboxageing

      - alert: PawlDeadLetters
        expr: count by (group, topic) (increase(pawl_records_total{outcome="dead_letter"}[1h]) > 0 or pawl_problem{kind="dead_letters"})
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has dead-lettered records of {{ $labels.topic }}."
          runbook_url: docs/runbook.md#pawldeadletters

      - alert: PawlLagHigh
        expr: max by (group, topic) (pawl_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is over five minutes behind on {{ $labels.topic }}."
          runbook_url: docs/runbook.md#pawllaghigh

      - alert: PawlRebalancing
        expr: max by (group) (increase(pawl_rebalances_total[10m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} has rebalanced more than 5 times in 10 minutes."
          runbook_url: docs/runbook.md#pawlrebalancing

      - alert: PawlHandlerSlow
        # The histogram learns of a handler only when it returns; the problem covers one that has not.
        expr: |
          histogram_quantile(0.99, sum by (group, topic, le) (rate(pawl_handler_duration_seconds_bucket[5m])))
            > min by (group, topic) (pawl_handler_time_limit_seconds) / 3
          or max by (group, topic) (pawl_problem{kind="handler_slow"})
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The handler of {{ $labels.topic }} takes over a third of its time limit."
          runbook_url: docs/runbook.md#pawlhandlerslow

      - alert: PawlOffsetCommitsFailing
        expr: sum by (group) (increase(pawl_offset_commit_failures_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Offset commits of group {{ $labels.group }} are failing."
          runbook_url: docs/runbook.md#pawloffsetcommitsfailing

      - alert: PawlOffsetCommitsSlow
        expr: histogram_quantile(0.99, sum by (group, le) (rate(pawl_offset_commit_duration_seconds_bucket[5m]))) > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of offset commits is over 20 ms in group {{ $labels.group }}."
          runbook_url: docs/runbook.md#pawloffsetcommitsslow

      - alert: PawlTransactionCommitsSlow
        expr: histogram_quantile(0.99, sum by (group, topic, le) (rate(pawl_transaction_commit_duration_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of database commits is over 250 ms for {{ $labels.topic }}."
          runbook_url: docs/runbook.md#pawltransactioncommitsslow

      - alert: PawlProcessPauses
        expr: |
          increase(pawl_process_pause_seconds_count[5m])
            - ignoring (le) increase(pawl_process_pause_seconds_bucket{le="0.1"}[5m]) > 0.5
        labels: {severity: warning}
        annotations:
          summary: "A process of group {{ $labels.group }} has stood still for over 100 ms."
          runbook_url: docs/runbook.md#pawlprocesspauses

      - alert: PawlDuplicatesHigh
        expr: |
          sum by (group, topic) (rate(pawl_records_total{outcome="duplicate"}[10m]))
            / sum by (group, topic) (rate(pawl_records_total[10m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the records of {{ $labels.topic }} are duplicates."
          runbook_url: docs/runbook.md#pawlduplicateshigh

      - alert: PawlFenced
        expr: sum by (group, topic) (increase(pawl_fenced_commits_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A commit of group {{ $labels.group }} on {{ $labels.topic }} was fenced."
          runbook_url: docs/runbook.md#pawlfenced

      - alert: PawlHooksFailing
        expr: count by (group, topic) (increase(pawl_hook_failures_total[10m]) > 0 or increase(pawl_hooks_dropped_total[10m]) > 0)
        labels: {severity: warning}
        annotations:
          summary: "After-commit hooks of {{ $labels.topic }} have failed or were dropped."
          runbook_url: docs/runbook.md#pawlhooksfailing
