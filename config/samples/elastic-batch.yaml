# Eight shards. One worker is guaranteed, and the others run while quota is idle.
apiVersion: inference.kubedl.io/v1alpha1
kind: ElasticBatchJob
metadata:
  name: embed
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  schedulingPolicy:
    minAvailable: 1
  backoffLimit: 3
  elasticBatchReplicaSpecs:
    Worker:
      replicas: 8
      template:
        spec:
          containers:
          - name: embed
            image: busybox:1
            command: [sleep, "2"]
            resources:
              requests: {cpu: 50m, memory: 32Mi}
