# Helm values: queue the kind Training of ../declared.
config:
  queue:
    integrations:
      declarations:
        - formatVersion: 1
          apiVersion: example.com/v1
          kind: Training
          plural: trainings
          suspend: spec.runPolicy.suspend
          podSets:
            - each: spec.roles
              template: item.template
              count: {firstOf: [item.replicas, 1]}
          active:
            isSet: status.replicaStatuses[*].active
          ready: {condition: Running}
          succeeded: {condition: Succeeded}
          failed: {condition: Failed}
