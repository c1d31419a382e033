# For the queues of queues.yaml. The Job and its settings are admitted, retried and deleted together.
apiVersion: workload.codeflare.dev/v1beta2
kind: AppWrapper
metadata:
  name: evaluate
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: main
  annotations:
    workload.codeflare.dev.appwrapper/retryLimit: "1"
    workload.codeflare.dev.appwrapper/retryPausePeriodDuration: 2s
spec:
  components:
  - template:
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: evaluate
      data:
        DATASET: validation
  - template:
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: evaluate
      spec:
        template:
          spec:
            restartPolicy: Never
            terminationGracePeriodSeconds: 1
            containers:
            - name: main
              image: busybox:1
              command: [sleep, "8"]
              envFrom:
              - configMapRef: {name: evaluate}
              resources:
                requests: {cpu: 100m, memory: 32Mi}
