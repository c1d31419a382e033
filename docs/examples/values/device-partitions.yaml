# Helm values: quota for partitions of GPUs, by their memory.
config:
  queue:
    resources:
      deviceClassMappings:
        - name: gpu.memory
          deviceClassNames: [mig.example.com]
          sources:
            - counter:
                name: memory
                driver: gpu.example.com
                deviceSelector: {cel: {expression: "device.driver == 'gpu.example.com'"}}
