# The kinds of job that `queue` knows. Each one that is switched on gets its rights and its webhooks from here.
#
#   framework   its name in config.queue.integrations.frameworks
#   builtIn     Kubernetes itself serves it. For any other kind the manager watches CRDs, to see it appear
#   rights      the manager's verbs by subresource, if they are not those of a kind with a suspend flag
#   mutate      the operations that are mutated, if not just CREATE
- {framework: batch/job, apiVersion: batch/v1, kind: Job, plural: jobs, builtIn: true}
