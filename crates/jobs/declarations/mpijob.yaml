formatVersion: 1
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
plural: mpijobs
managedBy: {path: spec.runPolicy.managedBy, default: kubeflow.org/mpi-operator}
suspend: spec.runPolicy.suspend
podSets:
  - each: spec.mpiReplicaSpecs
    template: item.template
    count: {firstOf: [item.replicas, 1]}
    ranks:
      indexLabel: training.kubeflow.org/replica-index
      startAtOne: {isSet: spec.runLauncherAsWorker}
priorityClass: spec.runPolicy.schedulingPolicy.priorityClass
activeDeadlineSeconds: spec.runPolicy.activeDeadlineSeconds
active:
  isSet: status.replicaStatuses[*].active
ready: {condition: Running}
succeeded: {condition: Succeeded}
failed: {condition: Failed}
