# The kinds of job that `queue` knows. Each one that is switched on gets its rights and its webhooks from here.
#
#   framework   its name in config.queue.integrations.frameworks
#   neededBy    other frameworks that switch it on
#   optional    whether it is off unless it is listed
#   child       the kind of what its controller makes, and the manager's verbs on that
#   rights      the manager's verbs by subresource, if they are not those of a kind with a suspend flag
- framework: batch/job
  apiVersion: batch/v1
  kind: Job
  plural: jobs
  # Stopping a Job clears its start time.
  rights: {"": [get, list, watch, patch, delete], status: [patch], finalizers: [update]}
- {framework: workload.codeflare.dev/appwrapper, apiVersion: workload.codeflare.dev/v1beta2, kind: AppWrapper, plural: appwrappers}
- {framework: jobset.x-k8s.io/jobset, apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, plural: jobsets}
- {framework: ray.io/rayjob, apiVersion: ray.io/v1, kind: RayJob, plural: rayjobs}
- {framework: ray.io/raycluster, apiVersion: ray.io/v1, kind: RayCluster, plural: rayclusters}
- {framework: kubeflow.org/pytorchjob, apiVersion: kubeflow.org/v1, kind: PyTorchJob, plural: pytorchjobs}
- {framework: kubeflow.org/mpijob, apiVersion: kubeflow.org/v2beta1, kind: MPIJob, plural: mpijobs}
- {framework: kubeflow.org/tfjob, apiVersion: kubeflow.org/v1, kind: TFJob, plural: tfjobs, optional: true}
- {framework: kubeflow.org/xgboostjob, apiVersion: kubeflow.org/v1, kind: XGBoostJob, plural: xgboostjobs, optional: true}
- {framework: kubeflow.org/paddlejob, apiVersion: kubeflow.org/v1, kind: PaddleJob, plural: paddlejobs, optional: true}
- {framework: kubeflow.org/jaxjob, apiVersion: kubeflow.org/v1, kind: JAXJob, plural: jaxjobs, optional: true}
- framework: ray.io/rayservice
  apiVersion: ray.io/v1
  kind: RayService
  plural: rayservices
  child: {apiGroups: [ray.io], resources: [rayclusters], verbs: [get, list, watch, patch, delete]}
- framework: trainer.kubeflow.org/trainjob
  apiVersion: trainer.kubeflow.org/v1alpha1
  kind: TrainJob
  plural: trainjobs
  child: {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
- framework: sparkoperator.k8s.io/sparkapplication
  apiVersion: sparkoperator.k8s.io/v1beta2
  kind: SparkApplication
  plural: sparkapplications
  optional: true
- framework: leaderworkerset.x-k8s.io/leaderworkerset
  apiVersion: leaderworkerset.x-k8s.io/v1
  kind: LeaderWorkerSet
  plural: leaderworkersets
  rights: {"": [get, list, watch]}
- framework: pod
  neededBy: [deployment, statefulset, leaderworkerset.x-k8s.io/leaderworkerset]
  apiVersion: v1
  kind: Pod
  plural: pods
  # The pods of every kind of job are gated, so their other rights and their webhooks are always there.
  rights: {finalizers: [update]}
- {framework: deployment, apiVersion: apps/v1, kind: Deployment, plural: deployments, rights: {"": [get, list, watch]}}
- framework: statefulset
  apiVersion: apps/v1
  kind: StatefulSet
  plural: statefulsets
  rights: {"": [get, list, watch]}
