# Only a count. CPU and memory are left to the queue, which makes work wait where this would refuse it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: project-pods
spec:
  hard:
    pods: "{{ podQuota }}"
