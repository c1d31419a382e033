# A queue that admits nothing more once it has used 20,000 GPU-hours in a month.
apiVersion: berth.dev/v1alpha1
kind: QueuePolicy
metadata: {name: vision}
spec:
  clusterQueues: [vision]
  budget: {period: Month, resourceHours: {nvidia.com/gpu: "20000"}, whenSpent: Hold}
