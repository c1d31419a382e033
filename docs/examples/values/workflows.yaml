# Helm values: workflows, with their store on NFS.
controllers:
  workflow: {enabled: true}
config:
  workflow:
    storage: {url: "file:///data/berth", volume: {nfs: {server: files.example.com, path: /berth}}}
