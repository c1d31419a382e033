# Helm values: the ClusterQueue slack lends less as nodes fall sick.
config:
  slackQueue:
    name: slack
