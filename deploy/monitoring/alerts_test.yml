# promtool test rules alerts_test.yml
# In each test the group "bad" must alert, and the group "good" must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a problem that stops work, but not a warning or a blip
    interval: 1m
    input_series:
      - {series: 'pawl_problem{group="bad", topic="t", kind="commit_failing", verdict="failing"}', values: 1x5}
      - {series: 'pawl_problem{group="good", topic="t", kind="paused", verdict="warning"}', values: 1x5}
      - {series: 'pawl_problem{group="good", topic="t", kind="fetch_failing", verdict="failing"}', values: _ _ _ 1}
    alert_rule_test:
      - alertname: PawlFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, group: bad, topic: t, kind: commit_failing, verdict: failing}
            exp_annotations: {summary: "Group bad cannot work: commit_failing.", runbook_url: "docs/runbook.md#pawlfailing"}

  - name: a consumer that does not start, but not one that takes a minute
    interval: 1m
    input_series:
      - {series: 'pawl_phase{group="bad", phase="running"}', values: 0x5}
      - {series: 'pawl_phase{group="good", phase="running"}', values: 1 1 0 0 1}
    alert_rule_test:
      - alertname: PawlNotRunning
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, group: bad, phase: running}
            exp_annotations: {summary: "A consumer of group bad is not running, though its process is.", runbook_url: "docs/runbook.md#pawlnotrunning"}

  - name: a group with no instance left, but not one whose instance was replaced
    interval: 1m
    input_series:
      - {series: 'pawl_phase{group="bad", instance="a", phase="running"}', values: 1 1 stale}
      - {series: 'pawl_phase{group="good", instance="a", phase="running"}', values: 1 1 stale}
      - {series: 'pawl_phase{group="good", instance="b", phase="running"}', values: _ _ 1x8}
    alert_rule_test:
      - alertname: PawlGroupGone
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, group: bad}
            exp_annotations: {summary: "No instance of group bad is reporting.", runbook_url: "docs/runbook.md#pawlgroupgone"}

  - name: a stalled partition, but not one whose handler may take that long
    interval: 1m
    input_series:
      - {series: 'pawl_stalled_seconds{group="bad", topic="t", partition="0"}', values: 0+60x5}
      - {series: 'pawl_stalled_seconds{group="good", topic="t", partition="0"}', values: 0+60x5}
      - {series: 'pawl_handler_time_limit_seconds{group="bad", topic="t"}', values: 5x5}
      - {series: 'pawl_handler_time_limit_seconds{group="good", topic="t"}', values: 600x5}
    alert_rule_test:
      - alertname: PawlPartitionStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, group: bad, topic: t}
            exp_annotations: {summary: "A partition of t has stalled in group bad.", runbook_url: "docs/runbook.md#pawlpartitionstalled"}

  - name: a breaker that stays open
    interval: 1m
    input_series:
      - {series: 'pawl_breaker_open{group="bad", topic="t"}', values: 0 1 1 1}
      - {series: 'pawl_breaker_open{group="good", topic="t"}', values: 0 0 1 0}
    alert_rule_test:
      - alertname: PawlBreakerOpen
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, group: bad, topic: t}
            exp_annotations: {summary: "The breaker of t stays open in group bad.", runbook_url: "docs/runbook.md#pawlbreakeropen"}

  - name: a handler that stays stuck
    interval: 1m
    input_series:
      - {series: 'pawl_stuck_handlers{group="bad", topic="t"}', values: 0 2 2 2}
      - {series: 'pawl_stuck_handlers{group="good", topic="t"}', values: 0 0 1 0}
    alert_rule_test:
      - alertname: PawlHandlerStuck
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, group: bad, topic: t}
            exp_annotations: {summary: "A handler of t ignores its cancelled context.", runbook_url: "docs/runbook.md#pawlhandlerstuck"}

  - name: records lost to retention
    interval: 1m
    input_series:
      - {series: 'pawl_lost_records_total{group="bad", topic="t"}', values: 0 0 9 9}
      - {series: 'pawl_lost_records_total{group="good", topic="t"}', values: 9x3}
    alert_rule_test:
      - alertname: PawlRecordsLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, group: bad, topic: t}
            exp_annotations: {summary: "Kafka has lost records of t that concern group bad.", runbook_url: "docs/runbook.md#pawlrecordslost"}

  - name: a truncated log
    interval: 1m
    input_series:
      - {series: 'pawl_truncated_records_total{group="bad", topic="t"}', values: 0 0 9 9}
      - {series: 'pawl_truncated_records_total{group="good", topic="t"}', values: 0x3}
    alert_rule_test:
      - alertname: PawlRecordsLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, group: bad, topic: t}
            exp_annotations: {summary: "Kafka has lost records of t that concern group bad.", runbook_url: "docs/runbook.md#pawlrecordslost"}

  - name: a recreated topic
    interval: 1m
    input_series:
      - {series: 'pawl_recreated_partitions_total{group="bad", topic="t"}', values: 0 0 1 1}
      - {series: 'pawl_recreated_partitions_total{group="good", topic="t"}', values: 0x3}
    alert_rule_test:
      - alertname: PawlRecordsLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, group: bad, topic: t}
            exp_annotations: {summary: "Kafka has lost records of t that concern group bad.", runbook_url: "docs/runbook.md#pawlrecordslost"}

  - name: records lost before the first scrape
    interval: 1m
    input_series:
      - {series: 'pawl_lost_records_total{group="bad", topic="t"}', values: 9x3}
      - {series: 'pawl_problem{group="bad", topic="t", kind="records_lost"}', values: 1x3}
    alert_rule_test:
      - alertname: PawlRecordsLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, group: bad, topic: t}
            exp_annotations: {summary: "Kafka has lost records of t that concern group bad.", runbook_url: "docs/runbook.md#pawlrecordslost"}

  - name: an outbox older than a minute
    interval: 1m
    input_series:
      - {series: 'pawl_outbox_age_seconds{group="bad"}', values: 0+40x3}
      - {series: 'pawl_outbox_age_seconds{group="good"}', values: 59x3}
    alert_rule_test:
      - alertname: PawlOutboxAgeing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, group: bad}
            exp_annotations: {summary: "A record has been in the outbox of group bad for over a minute.", runbook_url: "docs/runbook.md#pawloutboxageing"}

  - name: one dead letter, for an hour
    interval: 1m
    input_series:
      - {series: 'pawl_records_total{group="bad", topic="t", outcome="dead_letter"}', values: 0 1x59}
      - {series: 'pawl_records_total{group="good", topic="t", outcome="dead_letter"}', values: 3x60}
      - {series: 'pawl_records_total{group="good", topic="t", outcome="handled"}', values: 0+9x60}
    alert_rule_test:
      - alertname: PawlDeadLetters
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad, topic: t}
            exp_annotations: {summary: "Group bad has dead-lettered records of t.", runbook_url: "docs/runbook.md#pawldeadletters"}

  - name: a dead letter before the first scrape
    interval: 1m
    input_series:
      - {series: 'pawl_records_total{group="bad", topic="t", outcome="dead_letter"}', values: 1x3}
      - {series: 'pawl_problem{group="bad", topic="t", kind="dead_letters"}', values: 1x3}
    alert_rule_test:
      - alertname: PawlDeadLetters
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad, topic: t}
            exp_annotations: {summary: "Group bad has dead-lettered records of t.", runbook_url: "docs/runbook.md#pawldeadletters"}

  - name: lag over five minutes
    interval: 1m
    input_series:
      - {series: 'pawl_lag_seconds{group="bad", topic="t", partition="0"}', values: 301x10}
      - {series: 'pawl_lag_seconds{group="good", topic="t", partition="0"}', values: 299x10}
    alert_rule_test:
      - alertname: PawlLagHigh
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad, topic: t}
            exp_annotations: {summary: "Group bad is over five minutes behind on t.", runbook_url: "docs/runbook.md#pawllaghigh"}

  - name: six rebalances in ten minutes, but not five
    interval: 1m
    input_series:
      - {series: 'pawl_rebalances_total{group="bad"}', values: 1 2 3 4 5 6 7 7 7 7 7}
      - {series: 'pawl_rebalances_total{group="good"}', values: 1 2 3 4 5 6 6 6 6 6 6}
    alert_rule_test:
      - alertname: PawlRebalancing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad}
            exp_annotations: {summary: "Group bad has rebalanced more than 5 times in 10 minutes.", runbook_url: "docs/runbook.md#pawlrebalancing"}

  - name: a p99 over a third of the time limit
    interval: 1m
    input_series:
      - {series: 'pawl_handler_duration_seconds_bucket{group="bad", topic="t", le="20"}', values: 0+98x30}
      - {series: 'pawl_handler_duration_seconds_bucket{group="good", topic="t", le="20"}', values: 0+100x30}
      - {series: 'pawl_handler_duration_seconds_bucket{group="bad", topic="t", le="30"}', values: 0+100x30}
      - {series: 'pawl_handler_duration_seconds_bucket{group="good", topic="t", le="30"}', values: 0+100x30}
      - {series: 'pawl_handler_duration_seconds_bucket{group="bad", topic="t", le="+Inf"}', values: 0+100x30}
      - {series: 'pawl_handler_duration_seconds_bucket{group="good", topic="t", le="+Inf"}', values: 0+100x30}
      - {series: 'pawl_handler_time_limit_seconds{group="bad", topic="t"}', values: 60x30}
      - {series: 'pawl_handler_time_limit_seconds{group="good", topic="t"}', values: 60x30}
    alert_rule_test:
      - alertname: PawlHandlerSlow
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad, topic: t}
            exp_annotations: {summary: "The handler of t takes over a third of its time limit.", runbook_url: "docs/runbook.md#pawlhandlerslow"}

  - name: a handler that has not returned
    interval: 1m
    input_series:
      - {series: 'pawl_problem{group="bad", topic="t", kind="handler_slow"}', values: 1x5}
    alert_rule_test:
      - alertname: PawlHandlerSlow
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad, topic: t}
            exp_annotations: {summary: "The handler of t takes over a third of its time limit.", runbook_url: "docs/runbook.md#pawlhandlerslow"}

  - name: one failed offset commit
    interval: 1m
    input_series:
      - {series: 'pawl_offset_commit_failures_total{group="bad"}', values: 0 0 1 1}
      - {series: 'pawl_offset_commit_failures_total{group="good"}', values: 4x3}
    alert_rule_test:
      - alertname: PawlOffsetCommitsFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad}
            exp_annotations: {summary: "Offset commits of group bad are failing.", runbook_url: "docs/runbook.md#pawloffsetcommitsfailing"}

  - name: a p99 over 20 ms
    interval: 1m
    input_series:
      - {series: 'pawl_offset_commit_duration_seconds_bucket{group="bad", le="0.02"}', values: 0+98x30}
      - {series: 'pawl_offset_commit_duration_seconds_bucket{group="good", le="0.02"}', values: 0+100x30}
      - {series: 'pawl_offset_commit_duration_seconds_bucket{group="bad", le="0.05"}', values: 0+100x30}
      - {series: 'pawl_offset_commit_duration_seconds_bucket{group="good", le="0.05"}', values: 0+100x30}
      - {series: 'pawl_offset_commit_duration_seconds_bucket{group="bad", le="+Inf"}', values: 0+100x30}
      - {series: 'pawl_offset_commit_duration_seconds_bucket{group="good", le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - alertname: PawlOffsetCommitsSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad}
            exp_annotations: {summary: "The p99 of offset commits is over 20 ms in group bad.", runbook_url: "docs/runbook.md#pawloffsetcommitsslow"}

  - name: a p99 over 250 ms
    interval: 1m
    input_series:
      - {series: 'pawl_transaction_commit_duration_seconds_bucket{group="bad", topic="t", le="0.25"}', values: 0+98x30}
      - {series: 'pawl_transaction_commit_duration_seconds_bucket{group="good", topic="t", le="0.25"}', values: 0+100x30}
      - {series: 'pawl_transaction_commit_duration_seconds_bucket{group="bad", topic="t", le="0.5"}', values: 0+100x30}
      - {series: 'pawl_transaction_commit_duration_seconds_bucket{group="good", topic="t", le="0.5"}', values: 0+100x30}
      - {series: 'pawl_transaction_commit_duration_seconds_bucket{group="bad", topic="t", le="+Inf"}', values: 0+100x30}
      - {series: 'pawl_transaction_commit_duration_seconds_bucket{group="good", topic="t", le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - alertname: PawlTransactionCommitsSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad, topic: t}
            exp_annotations: {summary: "The p99 of database commits is over 250 ms for t.", runbook_url: "docs/runbook.md#pawltransactioncommitsslow"}

  - name: one pause over 100 ms
    interval: 1m
    input_series:
      - {series: 'pawl_process_pause_seconds_count{group="bad"}', values: 0+1200x5}
      - {series: 'pawl_process_pause_seconds_count{group="good"}', values: 0+1200x5}
      - {series: 'pawl_process_pause_seconds_bucket{group="bad", le="0.1"}', values: 0 1200 2399 3599 4799 5999}
      - {series: 'pawl_process_pause_seconds_bucket{group="good", le="0.1"}', values: 0+1200x5}
    alert_rule_test:
      - alertname: PawlProcessPauses
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad}
            exp_annotations: {summary: "A process of group bad has stood still for over 100 ms.", runbook_url: "docs/runbook.md#pawlprocesspauses"}

  - name: 35% of duplicates, but not 3%
    interval: 1m
    input_series:
      - {series: 'pawl_records_total{group="bad", topic="t", outcome="duplicate"}', values: 0+35x30}
      - {series: 'pawl_records_total{group="good", topic="t", outcome="duplicate"}', values: 0+3x30}
      - {series: 'pawl_records_total{group="bad", topic="t", outcome="handled"}', values: 0+65x30}
      - {series: 'pawl_records_total{group="good", topic="t", outcome="handled"}', values: 0+97x30}
    alert_rule_test:
      - alertname: PawlDuplicatesHigh
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad, topic: t}
            exp_annotations: {summary: "Over a tenth of the records of t are duplicates.", runbook_url: "docs/runbook.md#pawlduplicateshigh"}

  - name: a fenced commit
    interval: 1m
    input_series:
      - {series: 'pawl_fenced_commits_total{group="bad", topic="t"}', values: 0 0 1 1}
      - {series: 'pawl_fenced_commits_total{group="good", topic="t"}', values: 1x3}
    alert_rule_test:
      - alertname: PawlFenced
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad, topic: t}
            exp_annotations: {summary: "A commit of group bad on t was fenced.", runbook_url: "docs/runbook.md#pawlfenced"}

  - name: a hook that fails
    interval: 1m
    input_series:
      - {series: 'pawl_hook_failures_total{group="bad", topic="t"}', values: 0 0 1 1}
      - {series: 'pawl_hook_failures_total{group="good", topic="t"}', values: 1x3}
    alert_rule_test:
      - alertname: PawlHooksFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad, topic: t}
            exp_annotations: {summary: "After-commit hooks of t have failed or were dropped.", runbook_url: "docs/runbook.md#pawlhooksfailing"}

  - name: a hook that is dropped
    interval: 1m
    input_series:
      - {series: 'pawl_hooks_dropped_total{group="bad", topic="t"}', values: 0 0 1 1}
      - {series: 'pawl_hooks_dropped_total{group="good", topic="t"}', values: 1x3}
    alert_rule_test:
      - alertname: PawlHooksFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, group: bad, topic: t}
            exp_annotations: {summary: "After-commit hooks of t have failed or were dropped.", runbook_url: "docs/runbook.md#pawlhooksfailing"}
