# For `promtool test rules`. Each case has series that must fire beside ones that must not.
rule_files: [berth.yaml]
tests:
- name: a short election is no alarm, but followers alone are, and so is silence
  interval: 1m
  input_series:
  - {series: 'berth_leader{instance="a"}', values: 1x4 0x2 1x4 0x10 stale}
  - {series: 'berth_leader{instance="b"}', values: 0x23 stale}
  alert_rule_test:
  - {alertname: BerthNoLeader, eval_time: 7m}
  - {alertname: BerthNoLeader, eval_time: 17m}
  - &no-leader
    alertname: BerthNoLeader
    eval_time: 19m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: No replica of Berth leads, so nothing is admitted or cleaned up.
        description: Check that the pods run and are scraped, and read their /readyz and logs and the Lease `berth`.
        runbook: docs/runbook.md#berthnoleader
  - {<<: *no-leader, eval_time: 40m}

- name: a stale watch fires once for all its controllers, and through a restart
  interval: 1m
  input_series:
  - {series: 'berth_watch_staleness_seconds{instance="a", kind="Pod", controller="queue"}', values: 0+60x5 0x20}
  - {series: 'berth_watch_staleness_seconds{instance="a", kind="Pod", controller="workflow"}', values: 0+60x5 0x20}
  - {series: 'berth_watch_staleness_seconds{instance="a", kind="Cohort", controller="queue"}', values: 90x26}
  alert_rule_test:
  - {alertname: BerthWatchStale, eval_time: 3m}
  - alertname: BerthWatchStale
    eval_time: 8m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a, kind: Pod}
      exp_annotations:
        summary: a has gone over three minutes without news of the kind Pod.
        description: Find "cannot watch" in its log, then restore the right, CRD, conversion webhook or connection that it names.
        runbook: docs/runbook.md#berthwatchstale
  - {alertname: BerthWatchStale, eval_time: 20m}

- name: lasting refusals fire, and neither conflicts nor one burst do
  interval: 1m
  input_series:
  - {series: 'berth_api_writes_total{controller="workflow", kind="Pod", result="refused"}', values: 0+3x60}
  - {series: 'berth_api_writes_total{controller="workflow", kind="Pod", result="ok"}', values: 0+1x60}
  - {series: 'berth_api_writes_total{controller="queue", kind="Workload", result="conflict"}', values: 0+9x60}
  - {series: 'berth_api_writes_total{controller="queue", kind="Job", result="unanswered"}', values: 0x10 500x50}
  alert_rule_test:
  - {alertname: BerthWritesFailing, eval_time: 35m}
  - alertname: BerthWritesFailing
    eval_time: 39m
    exp_alerts:
    - exp_labels: {severity: warning, controller: workflow, kind: Pod}
      exp_annotations:
        summary: 75% of the workflow controller's writes to the kind Pod fail.
        description: Read the API server's answer in the leader's log, then fix the right, ResourceQuota, other webhook or overload behind it.
        runbook: docs/runbook.md#berthwritesfailing

- name: a queue starves only if it is active and has room
  interval: 1m
  input_series:
  - {series: 'berth_queue_longest_wait_seconds{cluster_queue="starved", instance="a"}', values: 3600+60x30}
  - {series: 'berth_queue_longest_wait_seconds{cluster_queue="starved", instance="b"}', values: 3600+60x30}
  - {series: 'berth_queue_longest_wait_seconds{cluster_queue="full"}', values: 3600+60x30}
  - {series: 'berth_queue_longest_wait_seconds{cluster_queue="stopped"}', values: 3600+60x30}
  - {series: 'berth_queue_fullness_ratio{cluster_queue="starved"}', values: 0.25x30}
  - {series: 'berth_queue_fullness_ratio{cluster_queue="full"}', values: 0.9x30}
  - {series: 'berth_queue_fullness_ratio{cluster_queue="stopped"}', values: 0x30}
  - {series: 'kueue_cluster_queue_status{cluster_queue="starved", status="active"}', values: 1x30}
  - {series: 'kueue_cluster_queue_status{cluster_queue="full", status="active"}', values: 1x30}
  - {series: 'kueue_cluster_queue_status{cluster_queue="stopped", status="active"}', values: 0x30}
  alert_rule_test:
  - {alertname: BerthQueueStarving, eval_time: 15m}
  - alertname: BerthQueueStarving
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning, cluster_queue: starved}
      exp_annotations:
        summary: Work has waited 1h 20m 0s in starved, which uses under half of its own quota.
        description: Run `berth why` on the first in line. If borrowers have the quota, set reclaimWithinCohort or a lendingLimit.
        runbook: docs/runbook.md#berthqueuestarving

- name: a slow teardown is not a stuck one
  interval: 1m
  input_series:
  - {series: 'berth_queue_longest_teardown_seconds{cluster_queue="stuck"}', values: 0+60x40}
  - {series: 'berth_queue_longest_teardown_seconds{cluster_queue="slow"}', values: 0+60x20 0+60x20}
  alert_rule_test:
  - {alertname: BerthTeardownStuck, eval_time: 30m}
  - alertname: BerthTeardownStuck
    eval_time: 40m
    exp_alerts:
    - exp_labels: {severity: warning, cluster_queue: stuck}
      exp_annotations:
        summary: A Workload evicted or deleted 40m 0s ago still keeps quota in stuck.
        description: Find it with `berth list -A`, then see what keeps its pods, such as a long grace period or a deletion that is refused.
        runbook: docs/runbook.md#berthteardownstuck

- name: the slack must stay exhausted
  interval: 1m
  input_series:
  - {series: 'berth_slack_queue_shortfall{cluster_queue="slack", flavor="a100", resource="gpu"}', values: 4x20}
  - {series: 'berth_slack_queue_shortfall{cluster_queue="slack", flavor="h100", resource="gpu"}', values: 0x10 8x10}
  alert_rule_test:
  - alertname: BerthSlackExhausted
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, cluster_queue: slack, flavor: a100, resource: gpu}
      exp_annotations:
        summary: Sick nodes have 4 more gpu of a100 than slack covers, so work within its quota may wait for nodes.
        description: Repair the nodes that `berth status` lists, or move quota from other queues to the slack queue.
        runbook: docs/runbook.md#berthslackexhausted

- name: quota is held against the hardware that is known, even if that is none
  interval: 1m
  input_series:
  - {series: 'berth_flavor_quota{flavor="short", resource="gpu"}', values: 16x40}
  - {series: 'berth_flavor_quota{flavor="exact", resource="gpu"}', values: 8x40}
  - {series: 'berth_flavor_quota{flavor="empty", resource="gpu"}', values: 2x40}
  - {series: 'berth_flavor_quota{flavor="unknown", resource="gpu"}', values: 8x40}
  - {series: 'berth_flavor_allocatable{flavor="short", resource="gpu"}', values: 12x40}
  - {series: 'berth_flavor_allocatable{flavor="exact", resource="gpu"}', values: 8x40}
  - {series: 'berth_flavor_nodes{flavor="short"}', values: 3x40}
  - {series: 'berth_flavor_nodes{flavor="exact"}', values: 2x40}
  - {series: 'berth_flavor_nodes{flavor="empty"}', values: 0x40}
  alert_rule_test:
  - {alertname: BerthQuotaAboveHardware, eval_time: 20m}
  - alertname: BerthQuotaAboveHardware
    eval_time: 35m
    exp_alerts:
    - exp_labels: {severity: warning, flavor: short, resource: gpu}
      exp_annotations:
        summary: The quota for gpu of short is 4 more than its nodes have, so work within its quota may wait for nodes.
        description: &advice Lower the quotas, add nodes, or correct the flavor's nodeLabels. Silence it for a flavor that scales on demand.
        runbook: docs/runbook.md#berthquotaabovehardware
    - exp_labels: {severity: warning, flavor: empty, resource: gpu}
      exp_annotations:
        summary: The quota for gpu of empty is 2 more than its nodes have, so work within its quota may wait for nodes.
        description: *advice
        runbook: docs/runbook.md#berthquotaabovehardware

- name: accelerators are stranded only if they are many, work waits for them, and no node is or can be had whole
  interval: 1m
  input_series:
  - {series: 'berth_flavor_accelerators_usable{flavor="broken", resource="gpu"}', values: 32x70}
  - {series: 'berth_flavor_accelerators_stranded{flavor="broken", resource="gpu"}', values: 14x70}
  - {series: 'berth_flavor_accelerators_free{flavor="broken", resource="gpu"}', values: 14x70}
  - {series: 'berth_flavor_capacity{flavor="broken", capacity="Fixed"}', values: 1x70}
  - {series: 'berth_flavor_accelerators_usable{flavor="roomy", resource="gpu"}', values: 32x70}
  - {series: 'berth_flavor_accelerators_stranded{flavor="roomy", resource="gpu"}', values: 14x70}
  - {series: 'berth_flavor_accelerators_free{flavor="roomy", resource="gpu"}', values: 22x70}
  - {series: 'berth_flavor_capacity{flavor="roomy", capacity="Fixed"}', values: 1x70}
  - {series: 'berth_flavor_accelerators_usable{flavor="packed", resource="gpu"}', values: 32x70}
  - {series: 'berth_flavor_accelerators_stranded{flavor="packed", resource="gpu"}', values: 3x70}
  - {series: 'berth_flavor_accelerators_free{flavor="packed", resource="gpu"}', values: 3x70}
  - {series: 'berth_flavor_capacity{flavor="packed", capacity="Fixed"}', values: 1x70}
  - {series: 'berth_flavor_accelerators_usable{flavor="cloud", resource="gpu"}', values: 32x70}
  - {series: 'berth_flavor_accelerators_stranded{flavor="cloud", resource="gpu"}', values: 14x70}
  - {series: 'berth_flavor_accelerators_free{flavor="cloud", resource="gpu"}', values: 14x70}
  - {series: 'berth_flavor_capacity{flavor="cloud", capacity="Autoscaled"}', values: 1x70}
  - {series: 'berth_flavor_accelerators_usable{flavor="unwanted", resource="tpu"}', values: 32x70}
  - {series: 'berth_flavor_accelerators_stranded{flavor="unwanted", resource="tpu"}', values: 14x70}
  - {series: 'berth_flavor_accelerators_free{flavor="unwanted", resource="tpu"}', values: 14x70}
  - {series: 'berth_flavor_capacity{flavor="unwanted", capacity="Fixed"}', values: 1x70}
  - {series: 'kueue_cluster_queue_resource_pending{cluster_queue="a", resource="gpu"}', values: 8x70}
  - {series: 'kueue_cluster_queue_resource_pending{cluster_queue="a", resource="tpu"}', values: 0x70}
  alert_rule_test:
  - {alertname: BerthAcceleratorsStranded, eval_time: 50m}
  - alertname: BerthAcceleratorsStranded
    eval_time: 65m
    exp_alerts:
    - exp_labels: {severity: warning, flavor: broken, resource: gpu}
      exp_annotations:
        summary: 14 gpu of broken are idle on partly used nodes, while work waits and no node is free.
        description: Run `berth nodes` to see what runs on those nodes. Label small jobs berth.dev/movable, and queue the pods that have no queue.
        runbook: docs/runbook.md#berthacceleratorsstranded

- name: a budget is first nearly spent, and then only spent
  interval: 1m
  input_series:
  - {series: 'berth_budget_allowed_seconds{cluster_queue="vision", resource="gpu"}', values: 1000x30}
  - {series: 'berth_budget_left_seconds{cluster_queue="vision", resource="gpu"}', values: 50x10 0x19}
  - {series: 'berth_budget_allowed_seconds{cluster_queue="speech", resource="gpu"}', values: 1000x30}
  - {series: 'berth_budget_left_seconds{cluster_queue="speech", resource="gpu"}', values: 500x30}
  alert_rule_test:
  - {alertname: BerthBudgetSpent, eval_time: 8m}
  - alertname: BerthBudgetNearlySpent
    eval_time: 8m
    exp_alerts:
    - exp_labels: {severity: info, cluster_queue: vision, resource: gpu}
      exp_annotations:
        summary: vision has 5% of its budget of gpu left.
        description: Run `berth usage -A --by user` to see who used it, and raise the QueuePolicy's budget if the work must go on.
        runbook: docs/runbook.md#berthbudgetnearlyspent
  - {alertname: BerthBudgetNearlySpent, eval_time: 20m}
  - alertname: BerthBudgetSpent
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning, cluster_queue: vision, resource: gpu}
      exp_annotations:
        summary: vision has spent its budget of gpu, so its new work waits or runs only on idle quota.
        description: Raise the QueuePolicy's budget, or wait for its next period.
        runbook: docs/runbook.md#berthbudgetspent

- name: usage may be a little behind
  interval: 1m
  input_series:
  - {series: berth_usage_lag_seconds, values: 0+60x20}
  alert_rule_test:
  - {alertname: BerthUsageNotRecorded, eval_time: 10m}
  - alertname: BerthUsageNotRecorded
    eval_time: 20m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: Usage has not been recorded for 20m 0s.
        description: Find "usage record" in the leader's log, then restore the right or CRD that it names.
        runbook: docs/runbook.md#berthusagenotrecorded

- name: a worker may be away for a moment
  interval: 1m
  input_series:
  - {series: 'berth_multikueue_cluster_connected{cluster="east"}', values: 0x10}
  - {series: 'berth_multikueue_cluster_connected{cluster="west"}', values: 1x6 0x3}
  alert_rule_test:
  - alertname: BerthWorkerLost
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: warning, cluster: east}
      exp_annotations:
        summary: The worker cluster east cannot be reached, so its jobs may soon run a second time.
        description: Read the cause in `berth status`, then restore the network, the kubeconfig or the rights that it names.
        runbook: docs/runbook.md#berthworkerlost
