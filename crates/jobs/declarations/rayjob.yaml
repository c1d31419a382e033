formatVersion: 1
apiVersion: ray.io/v1
kind: RayJob
plural: rayjobs
managedBy: {path: spec.managedBy, default: ray.io/kuberay-operator}
suspend: spec.suspend
elastic: {child: RayCluster}
podSets:
  - name: head
    template: spec.rayClusterSpec.headGroupSpec.template
    count: 1
    addedContainers:
      - when: {isSet: spec.rayClusterSpec.enableInTreeAutoscaling}
        container:
          name: autoscaler
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: 500m, memory: 512Mi}
        resourcesFrom: spec.rayClusterSpec.autoscalerOptions.resources
      - when: {equals: {path: spec.submissionMode, anyOf: [SidecarMode]}}
        container: &submitter
          name: ray-job-submitter
          resources:
            requests: {cpu: 500m, memory: 200Mi}
            limits: {cpu: "1", memory: 1Gi}
  - when: {isSet: spec.rayClusterSpec.workerGroupSpecs}
    each: spec.rayClusterSpec.workerGroupSpecs
    nameFrom: item.groupName
    template: item.template
    count:
      product:
        - max: [{firstOf: [item.replicas, 1]}, {firstOf: [item.minReplicas, 0]}]
        - max: [{firstOf: [item.numOfHosts, 1]}, 1]
  - when: {equals: {path: spec.submissionMode, anyOf: [K8sJobMode]}}
    name: submitter
    template: spec.submitterPodTemplate
    count: 1
    defaultTemplate:
      imageFrom: spec.rayClusterSpec.headGroupSpec.template.spec.containers[0].image
      spec:
        restartPolicy: Never
        containers: [*submitter]
activeDeadlineSeconds: spec.activeDeadlineSeconds
# In Waiting the cluster is up and awaits a submission. KubeRay then neither reports on it nor suspends it.
active:
  all:
    - isSet: status.jobDeploymentStatus
    - not: {equals: {path: status.jobDeploymentStatus, anyOf: [Suspended, Waiting]}}
ready:
  any:
    - equals: {path: status.rayClusterStatus.state, anyOf: [ready]}
    - equals: {path: status.jobDeploymentStatus, anyOf: [Waiting]}
succeeded:
  all:
    - equals: {path: status.jobDeploymentStatus, anyOf: [Complete, Failed]}
    - equals: {path: status.jobStatus, anyOf: [SUCCEEDED]}
failed: {equals: {path: status.jobDeploymentStatus, anyOf: [Complete, Failed, ValidationFailed]}}
message: status.message
keepPodsSeconds: {firstOf: [spec.ttlSecondsAfterFinished, 0]}
exempt:
  - when: {all: [{isSet: spec.clusterSelector}, {not: {isSet: spec.rayClusterSpec}}]}
    message: it runs on an existing RayCluster, which is queued by itself
refuse:
  - when: {all: [{isSet: spec.clusterSelector}, {isSet: spec.rayClusterSpec}]}
    message: "spec.clusterSelector: cannot go with rayClusterSpec, since the cluster that is charged for would not be used"
  - when: {not: {isSet: spec.rayClusterSpec}}
    message: "spec.rayClusterSpec: is needed unless clusterSelector is set"
  - when: {not: {isSet: spec.shutdownAfterJobFinishes}}
    message: "spec.shutdownAfterJobFinishes: must be true, or the cluster would keep its quota after the job"
  - when:
      all:
        - isSet: spec.rayClusterSpec.enableInTreeAutoscaling
        - not: {equals: {path: "metadata.annotations[kueue.x-k8s.io/elastic-job]", anyOf: ["true"]}}
    message: 'spec.rayClusterSpec.enableInTreeAutoscaling: needs the annotation kueue.x-k8s.io/elastic-job: "true"'
