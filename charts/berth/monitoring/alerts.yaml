# Every replica reports most gauges, hence the `max by`.
groups:
- name: berth
  rules:
  - alert: BerthNoLeader
    expr: absent(berth_leader == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of Berth leads, so nothing is admitted or cleaned up.
      description: Check that the pods run and are scraped, and read their /readyz and logs and the Lease `berth`.
      runbook: docs/runbook.md#berthnoleader

  - alert: BerthWatchStale
    # The liveness probe restarts such a replica after five minutes, and the window outlasts that.
    expr: max by (instance, kind) (max_over_time(berth_watch_staleness_seconds[10m])) > 180
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} has gone over three minutes without news of the kind {{ $labels.kind }}."
      description: Find "cannot watch" in its log, then restore the right, CRD, conversion webhook or connection that it names.
      runbook: docs/runbook.md#berthwatchstale

  - alert: BerthWritesFailing
    # Conflicts and vanished objects are routine.
    expr: |
      sum by (controller, kind) (rate(berth_api_writes_total{result=~"refused|throttled|unanswered"}[30m]))
        / sum by (controller, kind) (rate(berth_api_writes_total[30m])) > 0.2
    for: 35m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value | humanizePercentage }} of the {{ $labels.controller }} controller's writes to the kind {{ $labels.kind }} fail."
      description: Read the API server's answer in the leader's log, then fix the right, ResourceQuota, other webhook or overload behind it.
      runbook: docs/runbook.md#berthwritesfailing

  - alert: BerthQueueStarving
    # A full queue is only busy, and a stopped one waits on purpose.
    expr: |
      max by (cluster_queue) (berth_queue_longest_wait_seconds) > 3600
        and max by (cluster_queue) (berth_queue_fullness_ratio) < 0.5
        and max by (cluster_queue) (kueue_cluster_queue_status{status="active"}) == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Work has waited {{ $value | humanizeDuration }} in {{ $labels.cluster_queue }}, which uses under half of its own quota.
      description: Run `berth why` on the first in line. If borrowers have the quota, set reclaimWithinCohort or a lendingLimit.
      runbook: docs/runbook.md#berthqueuestarving

  - alert: BerthTeardownStuck
    expr: max by (cluster_queue) (berth_queue_longest_teardown_seconds) > 1800
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A Workload evicted or deleted {{ $value | humanizeDuration }} ago still keeps quota in {{ $labels.cluster_queue }}.
      description: Find it with `berth list -A`, then see what keeps its pods, such as a long grace period or a deletion that is refused.
      runbook: docs/runbook.md#berthteardownstuck

  - alert: BerthSlackExhausted
    expr: max by (cluster_queue, flavor, resource) (berth_slack_queue_shortfall) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Sick nodes have {{ $value | humanize }} more {{ $labels.resource }} of {{ $labels.flavor }} than {{ $labels.cluster_queue }} covers, so work within its quota may wait for nodes.
      description: Repair the nodes that `berth status` lists, or move quota from other queues to the slack queue.
      runbook: docs/runbook.md#berthslackexhausted

  - alert: BerthQuotaAboveHardware
    # Where no node offers the resource, the whole quota is too much.
    expr: |
      (
        max by (flavor, resource) (berth_flavor_quota) - max by (flavor, resource) (berth_flavor_allocatable)
          or max by (flavor, resource) (berth_flavor_quota) and on (flavor) berth_flavor_nodes
      ) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: The quota for {{ $labels.resource }} of {{ $labels.flavor }} is {{ $value | humanize }} more than its nodes have, so work within its quota may wait for nodes.
      description: Lower the quotas, add nodes, or correct the flavor's nodeLabels. Silence it for a flavor that scales on demand.
      runbook: docs/runbook.md#berthquotaabovehardware

  - alert: BerthAcceleratorsStranded
    # Partly used nodes do no harm while a whole node is free, or while nothing waits.
    expr: |
      max by (flavor, resource) (berth_flavor_accelerators_stranded)
        > max by (flavor, resource) (berth_flavor_accelerators_usable) / 5
        and max by (flavor, resource) (berth_flavor_accelerators_free - berth_flavor_accelerators_stranded) == 0
        and on (flavor) berth_flavor_capacity{capacity="Fixed"}
        and on (resource) kueue_cluster_queue_resource_pending > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: "{{ $value | humanize }} {{ $labels.resource }} of {{ $labels.flavor }} are idle on partly used nodes, while work waits and no node is free."
      description: Run `berth nodes` to see what runs on those nodes. Label small jobs berth.dev/movable, and queue the pods that have no queue.
      runbook: docs/runbook.md#berthacceleratorsstranded

  - alert: BerthBudgetNearlySpent
    expr: |
      max by (cluster_queue, resource) (berth_budget_left_seconds)
        / max by (cluster_queue, resource) (berth_budget_allowed_seconds) > 0 < 0.1
    for: 5m
    labels: {severity: info}
    annotations:
      summary: "{{ $labels.cluster_queue }} has {{ $value | humanizePercentage }} of its budget of {{ $labels.resource }} left."
      description: Run `berth usage -A --by user` to see who used it, and raise the QueuePolicy's budget if the work must go on.
      runbook: docs/runbook.md#berthbudgetnearlyspent

  - alert: BerthBudgetSpent
    expr: max by (cluster_queue, resource) (berth_budget_left_seconds) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.cluster_queue }} has spent its budget of {{ $labels.resource }}, so its new work waits or runs only on idle quota."
      description: Raise the QueuePolicy's budget, or wait for its next period.
      runbook: docs/runbook.md#berthbudgetspent

  - alert: BerthUsageNotRecorded
    expr: max(berth_usage_lag_seconds) > 900
    labels: {severity: warning}
    annotations:
      summary: Usage has not been recorded for {{ $value | humanizeDuration }}.
      description: Find "usage record" in the leader's log, then restore the right or CRD that it names.
      runbook: docs/runbook.md#berthusagenotrecorded

  - alert: BerthWorkerLost
    expr: max by (cluster) (berth_multikueue_cluster_connected) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The worker cluster {{ $labels.cluster }} cannot be reached, so its jobs may soon run a second time.
      description: Read the cause in `berth status`, then restore the network, the kubeconfig or the rights that it names.
      runbook: docs/runbook.md#berthworkerlost
