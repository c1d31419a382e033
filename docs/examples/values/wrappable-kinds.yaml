# Helm values: AppWrappers may contain MPIJobs.
config:
  appwrapper:
    wrappableKinds:
    - {apiVersion: kubeflow.org/v2beta1, kind: MPIJob, plural: mpijobs}
