# For the queues of config/samples/queues.yaml.
apiVersion: example.com/v1
kind: Training
metadata:
  name: tune
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  runPolicy: {suspend: true}
  roles:
    leader:
      template:
        spec:
          containers: [{name: main, image: "busybox:1", resources: {requests: {cpu: 50m}}}]
    worker:
      replicas: 3
      template:
        spec:
          containers: [{name: main, image: "busybox:1", resources: {requests: {cpu: 50m}}}]
