# Helm values: a label for the health of network cards, and none for GPUs.
config:
  nodeHealth:
    resourceTaints:
      example.com/nic:
      - {key: example.com/link, value: DOWN, effect: NoExecute}
      nvidia.com/gpu: []   # switches the default off
