# For users.csv: a cap for each user, a limit for work that has none, and two hours of maintenance on one node.
apiVersion: berth.dev/v1alpha1
kind: QueuePolicy
metadata:
  name: vision
spec:
  clusterQueues: [vision]
  perUser:
    resources: {nvidia.com/gpu: 8}
  runTime: {default: 4h, maximum: 12h}
---
apiVersion: berth.dev/v1alpha1
kind: Reservation
metadata:
  name: firmware
spec:
  start: "2030-01-07T12:00:00Z"
  end: "2030-01-07T14:00:00Z"
  nodeSelector: {kubernetes.io/hostname: gpu-2}
