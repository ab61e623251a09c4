# Example rules for Prometheus. They assume a scrape job named retention-agent.
groups:
  - name: retention-agent
    rules:
      - alert: RetentionAgentDown
        expr: absent(up{job="retention-agent"}) or up{job="retention-agent"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The retention agent does not answer, so no policy runs.
      - alert: RetentionPolicyPaused
        expr: retention_agent_policy_paused == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} is broken or refused. The service's /status says why."
      - alert: RetentionRunInTrouble
        expr: retention_agent_last_run_outcome{outcome=~"failed|refused|partial"} == 1
        labels: {severity: warning}
        annotations:
          summary: "The last run of {{ $labels.policy }} ended as {{ $labels.outcome }}. The log says why."
      - alert: RetentionRunOverdue
        expr: time() - retention_agent_next_run_timestamp_seconds > 86400
        labels: {severity: warning}
        annotations:
          summary: "A run of {{ $labels.policy }} was due a day ago and has not ended."
      - alert: RetentionNoRecentSuccess
        # Longer than your rarest schedule.
        expr: >-
          time() - retention_agent_last_success_timestamp_seconds > 15 * 86400
          and retention_agent_next_run_timestamp_seconds
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.policy }} has had no clean run for 15 days."
      - alert: RetentionSourceUnreachable
        expr: retention_agent_index_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The source or the ledger of {{ $labels.policy }} can't be read."
      - alert: RetentionDiskStillFull
        expr: retention_agent_disk_used_ratio > retention_agent_disk_limit_ratio
        for: 2h
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.policy }} is {{ $value | humanizePercentage }} full in spite of its runs."
      - alert: RetentionLossBudgetNearlySpent
        expr: retention_agent_loss_bound > 0.9 * retention_agent_loss_budget
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.policy }} has used 90% of guard.max_loss, so it may forget less from now on."
