formatVersion: 1
apiVersion: kubeflow.org/v1
kind: TFJob
plural: tfjobs
managedBy: {path: spec.runPolicy.managedBy, default: kubeflow.org/training-operator}
suspend: spec.runPolicy.suspend
# In Kueue's order, so that either takes up the other's Workloads.
podSets:
  - name: chief
    when: {isSet: spec.tfReplicaSpecs.Chief}
    template: spec.tfReplicaSpecs.Chief.template
    count: {firstOf: [spec.tfReplicaSpecs.Chief.replicas, 1]}
    ranks: &ranks {indexLabel: training.kubeflow.org/replica-index}
  - name: master
    when: {isSet: spec.tfReplicaSpecs.Master}
    template: spec.tfReplicaSpecs.Master.template
    count: {firstOf: [spec.tfReplicaSpecs.Master.replicas, 1]}
    ranks: *ranks
  - name: ps
    when: {isSet: spec.tfReplicaSpecs.PS}
    template: spec.tfReplicaSpecs.PS.template
    count: {firstOf: [spec.tfReplicaSpecs.PS.replicas, 1]}
    ranks: *ranks
  - name: worker
    when: {isSet: spec.tfReplicaSpecs.Worker}
    template: spec.tfReplicaSpecs.Worker.template
    count: {firstOf: [spec.tfReplicaSpecs.Worker.replicas, 1]}
    ranks: *ranks
  - name: evaluator
    when: {isSet: spec.tfReplicaSpecs.Evaluator}
    template: spec.tfReplicaSpecs.Evaluator.template
    count: {firstOf: [spec.tfReplicaSpecs.Evaluator.replicas, 1]}
    ranks: *ranks
priorityClass: spec.runPolicy.schedulingPolicy.priorityClass
activeDeadlineSeconds: spec.runPolicy.activeDeadlineSeconds
active:
  isSet: status.replicaStatuses[*].active
ready: {condition: Running}
succeeded: {condition: Succeeded}
failed: {condition: Failed}
refuse:
  - when:
      any:
        - not:
            atLeast:
              - sum:
                  - firstOf: [spec.tfReplicaSpecs.Chief.replicas, 0]
                  - firstOf: [spec.tfReplicaSpecs.Master.replicas, 0]
                  - firstOf: [spec.tfReplicaSpecs.PS.replicas, 0]
                  - firstOf: [spec.tfReplicaSpecs.Worker.replicas, 0]
                  - firstOf: [spec.tfReplicaSpecs.Evaluator.replicas, 0]
              - firstOf: ["spec.tfReplicaSpecs[*].replicas", 0]
        - isSet: spec.tfReplicaSpecs.chief
        - isSet: spec.tfReplicaSpecs.master
        - isSet: spec.tfReplicaSpecs.ps
        - isSet: spec.tfReplicaSpecs.Ps
        - isSet: spec.tfReplicaSpecs.worker
        - isSet: spec.tfReplicaSpecs.evaluator
    message: "spec.tfReplicaSpecs: write the roles as Chief, Master, PS, Worker and Evaluator"
