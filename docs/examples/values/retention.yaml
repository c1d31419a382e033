# Helm values: workflows whose old data and cache entries are removed.
controllers:
  workflow: {enabled: true}
config:
  workflow:
    retention: {history: 2160h, data: 720h, cache: 1440h}
    storage: {url: "s3://ml/berth"}
