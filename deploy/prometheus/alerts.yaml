# Each alert's `runbook_url` starts at the top of the repository. docs/observability.md shows how to make it absolute.
groups:
- name: quotaline
  rules:
  - alert: QuotalineDown
    expr: absent(up{job=~".*quotaline.*"} == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No replica of Quotaline can be scraped.
      runbook_url: docs/runbook.md#quotalinedown

  - alert: QuotalineDegradedAnswers
    expr: |
      sum by (job) (rate(quotaline_degraded_calls_total[2m]))
        / sum by (job) (rate(quotaline_calls_total[2m])) > 0.01
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $value | humanizePercentage }} of calls are decided by the fallback."
      runbook_url: docs/runbook.md#quotalinedegradedanswers

  - alert: QuotalineBreakerOpen
    expr: max by (job) (quotaline_store_open_breakers) > 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: A replica has stopped sending calls to Valkey.
      runbook_url: docs/runbook.md#quotalinebreakeropen

  - alert: QuotalineSlowAnswers
    expr: |
      histogram_quantile(0.99, sum by (job, door, le) (rate(quotaline_request_duration_seconds_bucket[5m]))) > 0.02
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Over 1% of {{ $labels.door }} requests take longer than 20 ms.
      runbook_url: docs/runbook.md#quotalineslowanswers

  - record: job_domain:denied_quotaline_calls:ratio_rate5m
    expr: |
      sum by (job, domain) (rate(quotaline_calls_total{outcome="denied"}[5m]))
        / (sum by (job, domain) (rate(quotaline_calls_total[5m])) > 0)

  - alert: QuotalineDenialSurge
    expr: |
      job_domain:denied_quotaline_calls:ratio_rate5m > 0.1
        and sum by (job, domain) (rate(quotaline_calls_total{outcome="denied"}[5m])) > 1
        unless job_domain:denied_quotaline_calls:ratio_rate5m
          < 3 * avg_over_time(job_domain:denied_quotaline_calls:ratio_rate5m[6h] offset 30m)
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value | humanizePercentage }} of calls in {{ $labels.domain }} are denied, far more than usual."
      runbook_url: docs/runbook.md#quotalinedenialsurge

  - alert: QuotalineReloadFailed
    expr: max by (job) (quotaline_rules_stale) > 0
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: The latest rules were refused, and older ones are in force.
      runbook_url: docs/runbook.md#quotalinereloadfailed

  - alert: QuotalineTableFull
    expr: |
      sum by (job) (rate(quotaline_counters_evicted_total[5m]) + rate(quotaline_counters_refused_total[5m])) > 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: A replica has no room for more counters.
      runbook_url: docs/runbook.md#quotalinetablefull

  - alert: QuotalineUnmatchedCalls
    expr: |
      sum by (job, domain) (rate(quotaline_unmatched_calls_total[5m]))
        / sum by (job, domain) (rate(quotaline_calls_total[5m])) > 0.5
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value | humanizePercentage }} of calls in {{ $labels.domain }} match no policy."
      runbook_url: docs/runbook.md#quotalineunmatchedcalls

  - alert: QuotalineRefusedCalls
    expr: sum by (job, reason) (rate(quotaline_refused_calls_total[5m])) > 0.1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Calls get the error {{ $labels.reason }} in place of a decision.
      runbook_url: docs/runbook.md#quotalinerefusedcalls

  - alert: QuotalineStoreEvictsKeys
    expr: max by (job) (quotaline_store_evicts_keys) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Valkey is set to evict keys, which can refill spent limits.
      runbook_url: docs/runbook.md#quotalinestoreevictskeys

  - alert: QuotalineDatabaseDown
    expr: min by (job) (quotaline_database_up) == 0
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: A replica cannot read the database of records.
      runbook_url: docs/runbook.md#quotalinedatabasedown
