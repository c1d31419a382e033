# A Node for `berth simulate`.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels: {rack: r1}
status:
  allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8}
