# The cohort lab is part of university, and has 8 A100s for whichever queue needs them.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Cohort
metadata:
  name: lab
spec:
  parentName: university
  resourceGroups:
  - coveredResources: [nvidia.com/gpu]
    flavors:
    - name: a100
      resources:
      - {name: nvidia.com/gpu, nominalQuota: 8}
