formatVersion: 1
apiVersion: ray.io/v1
kind: RayCluster
plural: rayclusters
suspend: spec.suspend
podSets:
  - name: head
    template: spec.headGroupSpec.template
    count: 1
  - when: {isSet: spec.workerGroupSpecs}
    each: spec.workerGroupSpecs
    nameFrom: item.groupName
    template: item.template
    # KubeRay runs minReplicas if replicas is lower.
    count:
      product:
        - max: [{firstOf: [item.replicas, 1]}, {firstOf: [item.minReplicas, 0]}]
        - max: [{firstOf: [item.numOfHosts, 1]}, 1]
# KubeRay misses a resume that comes while it is still suspending the cluster.
active:
  any:
    - equals: {path: status.state, anyOf: [ready]}
    - equals: {path: "status.conditions[type=RayClusterSuspended].status", anyOf: ["False"]}
ready: {equals: {path: status.state, anyOf: [ready]}}
refuse:
  - when: {isSet: spec.enableInTreeAutoscaling}
    message: "spec.enableInTreeAutoscaling: must be off, or the cluster could outgrow its quota"
