# Every setting of Berth, with its default. Those that are commented out are off unless you set them.

clientConnection:
  # A limit on writes to the API server. It is high, so that the API server itself is the limit.
  qps: 2000
  burst: 2000

leaderElection:
  # A standby takes over this long after the last renewal that it saw.
  leaseDuration: 15s
  # A leader that cannot renew for this long stops writing and exits.
  renewDeadline: 10s
  retryPeriod: 2s
  # The Leases, as NAMESPACE/NAME, of the controllers that `queue`, `appwrapper` and `workflow` replace. While one of
  # them is live, Berth stands by. It also finds them in other namespaces. See docs/takeover.md.
  rivals:
    kueue: kueue-system/c1f6bfd2.kueue.x-k8s.io
    appwrapper: appwrapper-system/f134c674.codeflare.dev
    flytepropeller: flyte/propeller-leader

webhook:
  # SelfSigned: the manager makes and rotates the certificate in the Secret berth-webhook-cert.
  # External: something else, such as cert-manager, puts tls.crt, tls.key and ca.crt there.
  certificate: SelfSigned

queue:
  # Suspend jobs that name no queue, too.
  manageJobsWithoutQueueName: false
  # The namespaces whose jobs are queued. kube-system and Berth's own never are.
  managedJobsNamespaceSelector: {}

  integrations:
    # The kinds of job to queue; these if left out. docs/jobs.md has five more.
    # frameworks: [batch/job, jobset.x-k8s.io/jobset, ray.io/rayjob, ray.io/raycluster, kubeflow.org/pytorchjob,
    #              kubeflow.org/mpijob, workload.codeflare.dev/appwrapper, pod, deployment, statefulset,
    #              ray.io/rayservice, trainer.kubeflow.org/trainjob, leaderworkerset.x-k8s.io/leaderworkerset]
    # More kinds to queue, each described as in docs/jobs.md.
    declarations: []
    # Kinds, as Kind.version.group, whose own controllers make their Workloads. Their children get none.
    externalFrameworks: []
    # Labels that a Workload takes from its job.
    labelKeysToCopy: []

  waitForPodsReady:
    # An admitted Workload whose pods are not all ready by then is evicted.
    timeout: 30m
    # The same for pods that stop being ready later. It is `timeout` if left out; 0s waits for ever.
    # recoveryTimeout: 5m
    # Admit one Workload at a time, each after the pods of all the others are ready.
    blockAdmission: false
    requeuingStrategy:
      # Eviction sends such a Workload to the back of its priority; Creation keeps its place.
      timestamp: Eviction
      # It waits this long, twice as long each time, up to the maximum.
      backoffBaseSeconds: 60
      backoffMaxSeconds: 3600
      # Deactivate it instead once it has been requeued this often.
      # backoffLimitCount: 5

  # Share borrowed quota by weight. `fairSharing: {}` turns it on with both strategies.
  # fairSharing:
  #   preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]
  #   # Count what was borrowed in the past too, at half its weight after this long. Without it, only present use counts.
  #   usageHalfLifeTime: 168h

  # In ClusterQueues that ask for it, serve first the LocalQueue that has the lowest recent usage.
  # admissionFairSharing:
  #   usageHalfLifeTime: 168h
  #   usageSamplingInterval: 5m
  #   resourceWeights: {cpu: 1, memory: 0}

  resources:
    # Requests for these are not charged.
    excludeResourcePrefixes: []
    # Each charges other resources for one, such as
    # {input: example.com/mig, strategy: Replace, outputs: {example.com/gpu-memory: 5Gi}}.
    transformations: []
    # The names under which devices have quota, such as [{name: example.com/gpu, deviceClassNames: [gpu.example.com]}].
    # Unless it is set, at least to [], no device is looked at. See docs/devices.md.
    deviceClassMappings:
    # With IgnoreUndeclared, a request for a resource that the queue does not cover is let through.
    quotaCheckStrategy: BlockUndeclared

  # See docs/placement.md.
  placement:
    # Pods that ask for a resource whose name starts with one of these, or ends in /gpu, are packed and pinned to nodes.
    accelerators: [nvidia.com/, google.com/tpu, aws.amazon.com/neuron, habana.ai/, gpu.intel.com/, huawei.com/Ascend]
    # On a flavor with no Topology, a node's rack is the value of the first of these labels that it has.
    rackLabels:
      - topology.kubernetes.io/rack
      - rack
      - nvidia.com/gpu.clique
      - cloud.google.com/gce-topology-subblock
      - topology.k8s.aws/network-node-layer-3
    # Nodes are kept, as they come free, for a Workload that has the quota and has waited this long for room.
    keepNodesAfter: 30m

  # For the multikueue controller. See docs/multikueue.md.
  multiKueue:
    # Marks this manager's copies. Two managers that share a worker must differ in it.
    origin: multikueue
    # A job on a worker that has not been reached for this long queues again.
    workerLostTimeout: 15m
    # A job gives its quota back if by then no worker has said that it will have room for it.
    dispatchTimeout: 15m
    # The only folder from which a kubeconfig with locationType Path is read.
    kubeconfigDirectory: /etc/multikueue/kubeconfigs
    # Or kueue.x-k8s.io/multikueue-dispatcher-incremental, or the name of a controller of your own.
    dispatcherName: kueue.x-k8s.io/multikueue-dispatcher-all-at-once
    # How many more workers the incremental dispatcher asks every 5 minutes.
    # incrementalDispatcherConfig: {stepSize: 3}
    # More kinds to send, such as [{name: Run.v1.example.com}].
    externalFrameworks: []

  # objectRetentionPolicies:
  #   workloads:
  #     # Delete a finished Workload after this long.
  #     afterFinished: 24h
  #     # Delete the job of a Workload that ran out of retries or time, or failed a check.
  #     afterDeactivatedByKueue: 24h

  metrics:
    # Quota and usage by ClusterQueue, flavor and resource.
    enableClusterQueueResources: false
    localQueueMetrics:
      enable: true
      localQueueSelector: {}

  # The only gate is DisableWaitForPodsReady.
  featureGates: {}

appwrapper:
  # Refuse a wrapper whose user may not create each of its components. Without this, they get the manager's rights.
  userRBACAdmissionCheck: true
  # For new wrappers that name no queue, and for pods that name no scheduler.
  defaultQueueName: ""
  schedulerName: ""
  # The most pod sets in one wrapper, up to 18.
  maxPodSets: 8
  # Namespaced kinds that can be wrapped besides those that Berth knows, such as
  # {apiVersion: kubeflow.org/v2beta1, kind: MPIJob, plural: mpijobs}.
  wrappableKinds: []

  # A wrapper's annotations can override all but the ceilings.
  faultTolerance:
    # How long components and their pods may take to be created, and the pods to be ready.
    admissionGracePeriod: 1m
    warmupGracePeriod: 5m
    # How long a component has to replace a failed pod.
    failureGracePeriod: 1m
    # The least time from a fault to the next attempt.
    resetPause: 90s
    retryLimit: 3
    # What is still there this long after its deletion is deleted by force.
    deletionGracePeriod: 10m
    # No period above can be longer, nor can the failure hold.
    gracePeriodCeiling: 24h
    # How long a successful wrapper keeps its components, unless it asks for less.
    successTTLCeiling: 168h

nodeHealth:
  # Follow Nodes. Without this no pod is moved and the slack queue is left as it is.
  monitorNodes: true
  # Give pods that ask for one of the resources below a node affinity that avoids its bad nodes.
  injectAntiAffinities: true
  # The weight, from 1 to 100, of the preference against PreferNoSchedule nodes.
  preferNoScheduleWeight: 50
  # The node labels that flag each resource. Your resources join this one; an empty list switches it off.
  resourceTaints:
    nvidia.com/gpu:
      - {key: autopilot.ibm.com/gpuhealth, value: WARN, effect: PreferNoSchedule}
      - {key: autopilot.ibm.com/gpuhealth, value: TESTING, effect: NoSchedule}
      - {key: autopilot.ibm.com/gpuhealth, value: EVICT, effect: NoExecute}

slackQueue:
  # The ClusterQueue that lends less while nodes are sick. Without a name the controller stays idle.
  name: ""

accounting:
  # How long changes are gathered before the records are written, and so how far `berth usage` can be behind.
  interval: 10s
  # Single jobs are kept for 31 days after their end. They are then added to totals by day, which are kept for 400.
  keepJobs: 744h
  keepTotals: 9600h

elasticBatch:
  # The image that fetches the code of a job whose git-sync annotation names none.
  gitSyncImage: kubedl/git-sync:v1
  # Where the ports of jobs on the host network are drawn from.
  hostNetworkPorts: {first: 20000, last: 29999}

workflow:
  storage:
    # file:///FOLDER, s3://BUCKET/PREFIX, gs://... or abfs://... Without it the controller stays idle.
    url: ""
    # For file://, the volume source that holds the folder, such as {persistentVolumeClaim: {claimName: berth}}.
    volume: {}
    # For a bucket: endpoint, region, allow_http and so on. Credentials are refused here: set the cloud's usual variables.
    options: {}
  pods:
    # If this is set, a workflow with a task of any other type fails at once, unless an operator runs that type.
    # taskTypes: [container, python-task, raw-container, sidecar]
    # Copies the inputs and outputs of raw containers. The chart sets the manager's own image and its pull policy.
    copier:
      image: ""
      imagePullPolicy: IfNotPresent
      # Its requests and its limits.
      resources: {cpu: 250m, memory: 128Mi}
    # For a primary container that has neither a request nor a limit.
    defaultResources: {cpu: "1", memory: 1Gi}
    # For every container. Credentials are refused here: refer to a Secret from the PodTemplate below.
    defaultEnv: {}
    # The PodTemplate of tasks that name none, in the namespaces that have one of this name.
    defaultPodTemplateName: ""
    # Added to the pods of interruptible tasks.
    interruptible: {nodeSelector: {}, tolerations: []}
    # The node labels, and taints, of a task's accelerator.
    acceleratorLabel: k8s.amazonaws.com/accelerator
    partitionSizeLabel: k8s.amazonaws.com/gpu-partition-size
    # Fail an attempt whose pod is pending for this long.
    # pendingTimeout: 1h
    # Delete a pod, and so its log, once it has ended.
    deleteFinished: false
  # The types of task that an operator runs. The chart gives the manager rights to the kinds of these alone.
  distributedTypes: [pytorch, tensorflow, mpi, ray, spark]
  # What flyteadmin is told, once the flyteadmin section has an endpoint.
  flyteadmin:
    # This cluster's name in flyteadmin's list of clusters. The default is taken from any.
    clusterId: propeller
    # flyteadmin's namespace_mapping. Only a workflow in the namespace of its own project and domain is reported.
    namespaceTemplate: "{{ project }}-{{ domain }}"
    # Where flyteadmin offloads closures and inputs, and whose workflows may have those read. Each is
    # {url: s3://BUCKET/metadata, namespaces: [NAME, START*]}.
    storePrefixes: []
    # How often a signal or a child execution is asked for.
    pollInterval: 5s
    # The console's links to a task's log, by name. A URL may hold {{ .namespace }} and {{ .podName }}.
    logLinks: {}
  # For a task that sets no retries.
  defaultMaxAttempts: 1
  # Retries after failures that are not the task's own, such as a deleted pod.
  maxNodeRetriesSystemFailures: 3
  # After this many system failures a task is no longer interruptible. -1 means on its last attempt.
  interruptibleFailureThreshold: -1
  # What limits a map that sets no concurrency: unlimited, workflow, or hybrid (workflow, unless the concurrency is 0).
  arrayParallelism: unlimited
  # Of one node's inputs or outputs, a dynamic task's graph or an offloaded value. At most 64Mi.
  maxOutputSize: 10Mi
  # A workflow fails after this many refusals in a row from the API server or flyteadmin. Outages do not count.
  maxWorkflowRetries: 30
  # Rounds of progress that one workflow gets before the next has its turn.
  maxStreakLength: 8
  workers: 20
  queue:
    # simple acts on each change of a pod at once. batch gathers them, with the two settings below.
    type: simple
    # batchingInterval: 1s
    # batchSize: 100
    rateLimiter:
      # The wait after a failed reconcile: expfailure (for each workflow), bucket (for all together), or maxof both.
      type: maxof
      # baseDelay: 1s
      # maxDelay: 60s
      # rate: 1000
      # capacity: 10000
  notifications:
    # A file with the URL of the webhook that is told of the ends that launch plans ask for. Without it none is sent.
    urlLocation: null
  gcInterval: 30m
  # Completed workflows are deleted after this many hours. 0 keeps them.
  maxTtlHours: 23
  # How long the store keeps each thing. 0 is for ever.
  retention:
    # An execution's record, inputs, outputs and logs.
    history: 2160h
    # Nodes' inputs and outputs, files, uploads and code that nothing refers to any more.
    data: 0s
    # Cache entries.
    cache: 0s
    interval: 24h

# This section is read again whenever the file changes.
clusterResources:
  # The folder of templates. $NAME and ${NAME} are replaced. Without it the controller stays idle.
  templatePath: ""
  # How often every object is checked, and repaired.
  refreshInterval: 1m
  namespaceMapping: {template: "{{ project }}-{{ domain }}"}
  # Values for every namespace. Each is {value: TEXT}, {valueFrom: {env: NAME}} or {valueFrom: {filePath: FILE}}.
  templateData: {}
  # The same, by domain.
  customData: {}
  # configuration or flyteadmin.
  projectsFrom: configuration
  # Each project's domains. With flyteadmin, those of its domains to serve; all if empty.
  domains: []
  # Each is {name: NAME, attributes: {DOMAIN: {KEY: TEXT}}}.
  projects: []
  # Each is {name: NAME, kubeconfig: FILE, context: NAME}. One with no kubeconfig, or an empty list, is Berth's own.
  clusters: []
  # NAMESPACE/NAME of the ServiceAccount to act as in Berth's own cluster. Without it, the manager's own user writes.
  serviceAccount: ""

# The connection, for workflows and for the list of projects. Workflows take up a change at the next start.
flyteadmin:
  # HOST:PORT of its gRPC service.
  endpoint: ""
  # Connect without TLS.
  insecure: false
  # Authorities to trust besides the system's.
  caCertFilePath:
  # With an id, and a secret from a file or from a variable, Berth logs in.
  clientId: ""
  clientSecretLocation:
  clientSecretEnvVar:
  audience: ""
  # flyteadmin is asked for those of these three that are empty.
  tokenUrl: ""
  scopes: []
  authorizationHeader: ""
