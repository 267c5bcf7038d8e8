# An example: critical alerts page, and warnings go to a chat. Put your own addresses in.
route:
  receiver: chat
  group_by: [alertname, job]
  routes:
  - {matchers: [severity="critical"], receiver: pager}

# An open breaker is the cause of degraded and slow answers, so it alone notifies.
inhibit_rules:
- source_matchers: [alertname="QuotalineBreakerOpen"]
  target_matchers: [alertname=~"QuotalineDegradedAnswers|QuotalineSlowAnswers"]
  equal: [job]

receivers:
- name: pager
  webhook_configs: [{url: "https://pager.example/alerts"}]
- name: chat
  webhook_configs: [{url: "https://chat.example/alerts"}]
