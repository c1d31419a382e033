# The service as its user writes it. Its adapter adds what follows from its clusters.
formatVersion: 1
apiVersion: ray.io/v1
kind: RayService
plural: rayservices
managedBy: {path: spec.managedBy, default: ray.io/kuberay-operator}
suspend: spec.rayClusterConfig.suspend
podSets:
  - name: head
    template: spec.rayClusterConfig.headGroupSpec.template
    count: 1
  - when: {isSet: spec.rayClusterConfig.workerGroupSpecs}
    each: spec.rayClusterConfig.workerGroupSpecs
    nameFrom: item.groupName
    template: item.template
    count:
      product:
        - max: [{firstOf: [item.replicas, 1]}, {firstOf: [item.minReplicas, 0]}]
        - max: [{firstOf: [item.numOfHosts, 1]}, 1]
ready: {condition: Ready}
exempt:
  - when: {isSet: spec.suspend}
    message: it has no clusters while spec.suspend is set
refuse:
  - when: {isSet: spec.rayClusterConfig.enableInTreeAutoscaling}
    message: "spec.rayClusterConfig.enableInTreeAutoscaling: must be off, or the cluster could outgrow its quota"
