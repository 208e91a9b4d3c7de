# `make up GPU=1`. The host needs the NVIDIA Container Toolkit.
services:
  streamalign:
    build:
      args:
        TORCH_INDEX: https://pypi.org/simple # PyPI's Linux wheels carry CUDA
    environment:
      STREAMALIGN_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
