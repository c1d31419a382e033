# A TrainJob whose runtime has a launcher.
apiVersion: workload.codeflare.dev/v1beta2
kind: AppWrapper
metadata:
  name: tune
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  components:
  - template:
      apiVersion: trainer.kubeflow.org/v1alpha1
      kind: TrainJob
      metadata: {name: tune}
      spec:
        runtimeRef: {name: deepspeed-distributed}
        trainer:
          numNodes: 4
          resourcesPerNode: {limits: {nvidia.com/gpu: 8}}
        runtimePatches:
        - manager: example.com/team
          trainingRuntimeSpec: {template: {spec: {replicatedJobs: [{name: launcher}]}}}
