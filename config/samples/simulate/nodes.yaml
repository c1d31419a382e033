# The nodes behind queues.yaml. The output of `kubectl get nodes -o yaml` works too.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
status:
  allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
status:
  allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8}
