# promtool test rules tests/alerts.yaml
# A sample a minute. Each alert is quiet at first, with figures that are only a little off, and then fires.
rule_files: [../deploy/prometheus/alerts.yaml]
tests:
- name: one replica goes, then the other
  interval: 1m
  input_series:
  - {series: 'up{job="quotaline",instance="a"}', values: 1 0x30}
  - {series: 'up{job="quotaline",instance="b"}', values: 1x20 0x10}
  alert_rule_test:
  - {alertname: QuotalineDown, eval_time: 20m, exp_alerts: []}
  - alertname: QuotalineDown
    eval_time: 25m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No replica of Quotaline can be scraped.
        runbook_url: docs/runbook.md#quotalinedown

- name: degraded answers
  interval: 1m
  input_series:
  - {series: 'quotaline_calls_total{job="quotaline",domain="api",outcome="allowed"}', values: 0+1000x40}
  - {series: 'quotaline_degraded_calls_total{job="quotaline",domain="api"}', values: 0+5x20 600+500x19}
  alert_rule_test:
  - {alertname: QuotalineDegradedAnswers, eval_time: 20m, exp_alerts: []}
  - alertname: QuotalineDegradedAnswers
    eval_time: 30m
    exp_alerts:
    - exp_labels: {job: quotaline, severity: critical}
      exp_annotations:
        summary: 50% of calls are decided by the fallback.
        runbook_url: docs/runbook.md#quotalinedegradedanswers

- name: a blip, then an outage
  interval: 1m
  input_series:
  - {series: 'quotaline_store_open_breakers{job="quotaline"}', values: 0 1 0 0 1x5}
  alert_rule_test:
  - {alertname: QuotalineBreakerOpen, eval_time: 1m, exp_alerts: []}
  - alertname: QuotalineBreakerOpen
    eval_time: 6m
    exp_alerts:
    - exp_labels: {job: quotaline, severity: critical}
      exp_annotations:
        summary: A replica has stopped sending calls to Valkey.
        runbook_url: docs/runbook.md#quotalinebreakeropen

- name: latency
  interval: 1m
  input_series:
  - {series: 'quotaline_request_duration_seconds_bucket{job="quotaline",door="envoy",le="0.02"}', values: 0+995x20 20800+900x19}
  - {series: 'quotaline_request_duration_seconds_bucket{job="quotaline",door="envoy",le="0.05"}', values: 0+1000x40}
  - {series: 'quotaline_request_duration_seconds_bucket{job="quotaline",door="envoy",le="+Inf"}', values: 0+1000x40}
  alert_rule_test:
  - {alertname: QuotalineSlowAnswers, eval_time: 20m, exp_alerts: []}
  - alertname: QuotalineSlowAnswers
    eval_time: 38m
    exp_alerts:
    - exp_labels: {job: quotaline, severity: warning, door: envoy}
      exp_annotations:
        summary: Over 1% of envoy requests take longer than 20 ms.
        runbook_url: docs/runbook.md#quotalineslowanswers

- name: a surge, beside a domain that always denies much
  interval: 1m
  input_series:
  - {series: 'quotaline_calls_total{job="quotaline",domain="api",outcome="allowed"}', values: 0+1000x80}
  - {series: 'quotaline_calls_total{job="quotaline",domain="api",outcome="denied"}', values: 0+10x60 1600+1000x19}
  - {series: 'quotaline_calls_total{job="quotaline",domain="bots",outcome="allowed"}', values: 0+1000x80}
  - {series: 'quotaline_calls_total{job="quotaline",domain="bots",outcome="denied"}', values: 0+1000x80}
  alert_rule_test:
  - {alertname: QuotalineDenialSurge, eval_time: 60m, exp_alerts: []}
  - alertname: QuotalineDenialSurge
    eval_time: 75m
    exp_alerts:
    - exp_labels: {job: quotaline, severity: warning, domain: api}
      exp_annotations:
        summary: 50% of calls in api are denied, far more than usual.
        runbook_url: docs/runbook.md#quotalinedenialsurge

- name: a reload that is mended at once, then one that is not
  interval: 1m
  input_series:
  - {series: 'quotaline_rules_stale{job="quotaline"}', values: 0 1 1 0 1x5}
  alert_rule_test:
  - {alertname: QuotalineReloadFailed, eval_time: 2m, exp_alerts: []}
  - alertname: QuotalineReloadFailed
    eval_time: 7m
    exp_alerts:
    - exp_labels: {job: quotaline, severity: warning}
      exp_annotations:
        summary: The latest rules were refused, and older ones are in force.
        runbook_url: docs/runbook.md#quotalinereloadfailed

- name: counters evicted
  interval: 1m
  input_series:
  - {series: 'quotaline_counters_evicted_total{job="quotaline"}', values: 7x10 50+50x9}
  - {series: 'quotaline_counters_refused_total{job="quotaline"}', values: 0x20}
  alert_rule_test:
  - {alertname: QuotalineTableFull, eval_time: 10m, exp_alerts: []}
  - alertname: QuotalineTableFull
    eval_time: 15m
    exp_alerts:
    - exp_labels: {job: quotaline, severity: warning}
      exp_annotations:
        summary: A replica has no room for more counters.
        runbook_url: docs/runbook.md#quotalinetablefull

- name: counters refused
  interval: 1m
  input_series:
  - {series: 'quotaline_counters_refused_total{job="quotaline"}', values: 7x10 50+50x9}
  - {series: 'quotaline_counters_evicted_total{job="quotaline"}', values: 0x20}
  alert_rule_test:
  - {alertname: QuotalineTableFull, eval_time: 10m, exp_alerts: []}
  - alertname: QuotalineTableFull
    eval_time: 15m
    exp_alerts:
    - exp_labels: {job: quotaline, severity: warning}
      exp_annotations:
        summary: A replica has no room for more counters.
        runbook_url: docs/runbook.md#quotalinetablefull

- name: unmatched calls
  interval: 1m
  input_series:
  - {series: 'quotaline_calls_total{job="quotaline",domain="api",outcome="allowed"}', values: 0+1000x50}
  - {series: 'quotaline_unmatched_calls_total{job="quotaline",domain="api"}', values: 0+400x20 9000+1000x29}
  alert_rule_test:
  - {alertname: QuotalineUnmatchedCalls, eval_time: 20m, exp_alerts: []}
  - alertname: QuotalineUnmatchedCalls
    eval_time: 45m
    exp_alerts:
    - exp_labels: {job: quotaline, severity: warning, domain: api}
      exp_annotations:
        summary: 100% of calls in api match no policy.
        runbook_url: docs/runbook.md#quotalineunmatchedcalls

- name: an unknown domain
  interval: 1m
  input_series:
  - {series: 'quotaline_refused_calls_total{job="quotaline",reason="unknown_domain"}', values: 0+1x20 100+100x19}
  alert_rule_test:
  - {alertname: QuotalineRefusedCalls, eval_time: 20m, exp_alerts: []}
  - alertname: QuotalineRefusedCalls
    eval_time: 35m
    exp_alerts:
    - exp_labels: {job: quotaline, severity: warning, reason: unknown_domain}
      exp_annotations:
        summary: Calls get the error unknown_domain in place of a decision.
        runbook_url: docs/runbook.md#quotalinerefusedcalls

- name: eviction
  interval: 1m
  input_series:
  - {series: 'quotaline_store_evicts_keys{job="quotaline"}', values: 0x10 1x10}
  alert_rule_test:
  - {alertname: QuotalineStoreEvictsKeys, eval_time: 10m, exp_alerts: []}
  - alertname: QuotalineStoreEvictsKeys
    eval_time: 18m
    exp_alerts:
    - exp_labels: {job: quotaline, severity: warning}
      exp_annotations:
        summary: Valkey is set to evict keys, which can refill spent limits.
        runbook_url: docs/runbook.md#quotalinestoreevictskeys

- name: one replica loses the database
  interval: 1m
  input_series:
  - {series: 'quotaline_database_up{job="quotaline",instance="a"}', values: 1x20}
  - {series: 'quotaline_database_up{job="quotaline",instance="b"}', values: 1x10 0x10}
  alert_rule_test:
  - {alertname: QuotalineDatabaseDown, eval_time: 12m, exp_alerts: []}
  - alertname: QuotalineDatabaseDown
    eval_time: 15m
    exp_alerts:
    - exp_labels: {job: quotaline, severity: warning}
      exp_annotations:
        summary: A replica cannot read the database of records.
        runbook_url: docs/runbook.md#quotalinedatabasedown
