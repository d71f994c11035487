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
          # The memory is an allowance for CUDA's libraries, and has not been measured.
          resources:
            requests: {memory: 4Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
