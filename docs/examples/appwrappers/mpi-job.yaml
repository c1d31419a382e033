# It needs ../values/wrappable-kinds.yaml.
apiVersion: workload.codeflare.dev/v1beta2
kind: AppWrapper
metadata:
  name: solve
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  components:
  - podSets:
    - {path: template.spec.mpiReplicaSpecs.Launcher.template, replicas: 1}
    - {path: template.spec.mpiReplicaSpecs.Worker.template, replicas: 4}
    template:
      apiVersion: kubeflow.org/v2beta1
      kind: MPIJob
      metadata: {name: solve}
      spec:
        mpiReplicaSpecs:
          Launcher:
            replicas: 1
            template:
              spec:
                restartPolicy: Never
                containers:
                - {name: main, image: "busybox:1", command: [sleep, "60"], resources: {requests: {cpu: 50m}}}
          Worker:
            replicas: 4
            template:
              spec:
                restartPolicy: Never
                containers:
                - {name: main, image: "busybox:1", command: [sleep, "60"], resources: {limits: {nvidia.com/gpu: 8}}}
