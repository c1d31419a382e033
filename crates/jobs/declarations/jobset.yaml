formatVersion: 1
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
plural: jobsets
managedBy: {path: spec.managedBy, default: jobset.sigs.k8s.io/jobset-controller}
suspend: spec.suspend
podSets:
  - each: spec.replicatedJobs
    nameFrom: item.name
    template: item.template.spec.template
    count:
      product:
        - firstOf: [item.replicas, 1]
        - &podsPerJob
          min:
            - firstOf: [item.template.spec.parallelism, 1]
            - firstOf: [item.template.spec.completions, item.template.spec.parallelism, 1]
    ranks:
      indexLabel: batch.kubernetes.io/job-completion-index
      subGroups:
        indexLabel: jobset.sigs.k8s.io/job-index
        count: {firstOf: [item.replicas, 1]}
    finished:
      product:
        - status.replicatedJobsStatus[name=$name].succeeded
        - *podsPerJob
    ready:
      any:
        - atLeast:
            - sum:
                - status.replicatedJobsStatus[name=$name].ready
                - status.replicatedJobsStatus[name=$name].succeeded
            - firstOf: [item.replicas, 1]
        # A stage has no Jobs until those that it depends on are ready or complete.
        - all:
            - isSet: item.dependsOn
            - not:
                isSet: status.replicatedJobsStatus[name=$name].active
# A restart runs the Jobs that had succeeded again.
reruns: {isSet: spec.failurePolicy}
active:
  isSet: status.replicatedJobsStatus[*].active
ready: {isSet: status.replicatedJobsStatus}
succeeded: {condition: Completed}
failed: {condition: Failed}
