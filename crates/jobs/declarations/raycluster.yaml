formatVersion: 1
apiVersion: ray.io/v1
kind: RayCluster
plural: rayclusters
managedBy: {path: spec.managedBy, default: ray.io/kuberay-operator}
suspend: spec.suspend
elastic: {}
podSets:
  - name: head
    template: spec.headGroupSpec.template
    count: 1
    addedContainers:
      - when: {isSet: spec.enableInTreeAutoscaling}
        container:
          name: autoscaler
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: 500m, memory: 512Mi}
        resourcesFrom: spec.autoscalerOptions.resources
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
  - when:
      all:
        - isSet: spec.enableInTreeAutoscaling
        - not: {equals: {path: "metadata.annotations[kueue.x-k8s.io/elastic-job]", anyOf: ["true"]}}
    message: 'spec.enableInTreeAutoscaling: needs the annotation kueue.x-k8s.io/elastic-job: "true"'
