# Helm values: queue SparkApplications too. The list takes the place of the default one.
config:
  queue:
    integrations:
      frameworks:
      - batch/job
      - pod
      - ray.io/raycluster
      - leaderworkerset.x-k8s.io/leaderworkerset
      - workload.codeflare.dev/appwrapper
      - sparkoperator.k8s.io/sparkapplication
