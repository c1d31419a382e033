# For each team: a namespace, and the right to run jobs there.
apiVersion: v1
kind: Namespace
metadata:
  name: vision
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-user
  namespace: vision
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-user}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: vision}
---
apiVersion: v1
kind: Namespace
metadata:
  name: speech
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-user
  namespace: speech
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-user}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: speech}
---
apiVersion: v1
kind: Namespace
metadata:
  name: language
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-user
  namespace: language
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-user}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: language}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-admin
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-admin}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: platform}
