# Four hours in which no queued work runs in the rack r3.
apiVersion: berth.dev/v1alpha1
kind: Reservation
metadata:
  name: rack-3-firmware
spec:
  start: "2040-02-01T08:00:00Z"
  end: "2040-02-01T12:00:00Z"
  nodeSelector: {topology.kubernetes.io/rack: r3}   # {} is every node
  clusterQueues: []                                 # who may run there meanwhile; no one, for maintenance
