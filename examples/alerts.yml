# Prometheus alert rules for token servers, and for programs that register a LimiterCollector.
# Add this file to rule_files, and change the thresholds to suit. The metrics are in docs/api.md.
groups:
  - name: token-server
    rules:
      - alert: TokenServerInFallback
        expr: token_server_fallback == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is deciding without Redis, so limits are not exact"
          description: Check Redis and the network to it. The node returns by itself.

      - alert: TokenServerRedisTimeouts
        expr: rate(token_server_redis_timeouts_total[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps falling back for moments, as Redis answers late"
          description: Look at Redis's SLOWLOG and CPU, or raise --redis-timeout-ms.

      - alert: TokenServerRedisErrors
        expr: rate(token_server_redis_errors_total[5m]) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps losing its connection to Redis"
          description: The node's log gives the cause.

      - alert: TokenServerRedisSlow
        expr: histogram_quantile(0.99, rate(token_server_redis_latency_seconds_bucket[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Redis takes {{ $value | humanizeDuration }} to answer {{ $labels.instance }} (p99)"
          description: A server stops waiting at 15 ms by default. Move Redis closer, or take other load off it.

      - alert: TokenServerRuleVersionsDiffer
        expr: max by (namespace) (token_server_rules_version) != min by (namespace) (token_server_rules_version)
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Some nodes have an old version of the rules of {{ $labels.namespace }}"
          description: "`token-server status` names them, and their logs say why."

      - alert: TokenServerSourceFailing
        expr: token_server_source_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Changes to {{ $labels.source }} are not going into force"
          description: "`token-server status` gives the cause. The last good rules stay in force."

      - alert: TokenServerUnknownFlowIds
        expr: token_server_unknown_flow_ids > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Java clients asked for flowIds that have no rule, so those limits are not cluster-wide
          description: "`token-server status` lists them. Add the rules, or correct the clients."

      - alert: TokenServerRefusingMuch
        expr: |
          sum by (namespace, resource) (rate(token_server_decisions_total{outcome="refused"}[5m]))
            / sum by (namespace, resource) (rate(token_server_decisions_total{outcome=~"admitted|refused"}[5m]))
            > 0.2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.resource }} are refused"
          description: The console shows which rule refuses them, and which values.

      - alert: TokenServerBreakerOpen
        expr: token_server_breakers_open > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The breaker of {{ $labels.resource }} stays open on {{ $labels.instance }}"
          description: What it guards is still slow or failing.
