# A workflow of shell tasks: prepare, then two trainings side by side, then publish once someone approves.
# The team's quota fits only one training at a time. `berth workflow run` writes such objects from flytekit's packages.
apiVersion: flyte.lyft.com/v1alpha1
kind: FlyteWorkflow
metadata:
  name: release
  namespace: vision
  labels:
    kueue.x-k8s.io/queue-name: main
    workflow-name: release
  finalizers: [flyte.org/finalizer]
executionId: {project: vision, domain: development, name: release}
inputs:
  literals:
    seconds: {scalar: {primitive: {integer: "1"}}}
tasks:
  step:
    id: {name: step}
    type: container
    container:
      image: busybox:1
      command: [sh, -c, "sleep {{ .inputs.seconds }}"]
      resources:
        requests: [{name: CPU, value: 150m}, {name: MEMORY, value: 32Mi}]
spec:
  id: vision:development:release
  nodes:
    prepare:
      kind: task
      task: step
      inputBindings: &seconds
      - {var: seconds, binding: {promise: {nodeId: start-node, var: seconds}}}
    train-a: {kind: task, task: step, inputBindings: *seconds}
    train-b: {kind: task, task: step, inputBindings: *seconds}
    review:
      kind: gate
      gate: {kind: approve, approve: {signalId: publish}}
    publish: {kind: task, task: step, inputBindings: *seconds}
  edges:
    downstream:
      prepare: [train-a, train-b]
      train-a: [review]
      train-b: [review]
      review: [publish]
