# Helm values: quota for the devices of one DeviceClass.
config:
  queue:
    resources:
      deviceClassMappings:
        - {name: example.com/gpu, deviceClassNames: [gpu.example.com]}
