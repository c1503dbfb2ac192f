# docker compose -f docker/compose.yaml -f docker/compose.gpu.yaml up --build --detach
# One worker with all the cards. Do not scale it: each copy would offer Ray the same cards again.
services:
  worker:
    command: [--address, "service:6379"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
