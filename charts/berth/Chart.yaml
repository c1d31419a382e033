apiVersion: v2
name: berth
description: A Kubernetes operator for batch work
type: application
version: 0.1.0
appVersion: 0.1.0
# For match conditions on webhooks, and the sleep before a pod stops.
kubeVersion: ">=1.30.0-0"
keywords: [batch, quota, queue]
