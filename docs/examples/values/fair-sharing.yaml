# Helm values: idle quota is shared by weight, and by what each queue has borrowed before.
config:
  queue:
    fairSharing:
      usageHalfLifeTime: 168h   # optional
