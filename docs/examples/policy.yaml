# Every part of a QueuePolicy.
apiVersion: berth.dev/v1alpha1
kind: QueuePolicy
metadata: {name: vision}
spec:
  clusterQueues: [vision]
  perUser: {resources: {nvidia.com/gpu: "16"}, runningJobs: 20}
  runTime: {default: 4h, maximum: 72h}
  priorityClasses: [{name: urgent, groups: [on-call], users: [ada@example.com]}]
  budget: {period: Month, resourceHours: {nvidia.com/gpu: "20000"}, whenSpent: Opportunistic}
