apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: plyfleet
          image: plyfleet-gpu
          env:
            # Fail, rather than hold a GPU and compute on the CPU.
            - {name: PLYFLEET_DEVICE, value: gpu}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            # Where some clusters, such as GKE, mount the driver.
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
          # A core feeds the GPU while another reads and replies, and XLA compiles on all of them.
          # These are allowances, and have not been measured.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "4", memory: 8Gi, nvidia.com/gpu: 1}
