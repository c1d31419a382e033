# An ordinary Job. Nothing in it names a cluster.
apiVersion: batch/v1
kind: Job
metadata:
  name: hello
  namespace: research
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        image: busybox:1
        command: [sleep, "5"]
        resources:
          requests: {cpu: 100m, memory: 16Mi}
