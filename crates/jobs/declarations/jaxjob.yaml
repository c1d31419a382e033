formatVersion: 1
apiVersion: kubeflow.org/v1
kind: JAXJob
plural: jaxjobs
managedBy: {path: spec.runPolicy.managedBy, default: kubeflow.org/training-operator}
suspend: spec.runPolicy.suspend
podSets:
  - each: spec.jaxReplicaSpecs
    template: item.template
    count: {firstOf: [item.replicas, 1]}
    ranks: {indexLabel: training.kubeflow.org/replica-index}
priorityClass: spec.runPolicy.schedulingPolicy.priorityClass
activeDeadlineSeconds: spec.runPolicy.activeDeadlineSeconds
active:
  isSet: status.replicaStatuses[*].active
ready: {condition: Running}
succeeded: {condition: Succeeded}
failed: {condition: Failed}
