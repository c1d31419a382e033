# A Job whose parallelism can be raised as it runs.
apiVersion: batch/v1
kind: Job
metadata:
  name: render
  labels:
    kueue.x-k8s.io/queue-name: main
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
spec:
  parallelism: 3
  completions: 100
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: "1"}
