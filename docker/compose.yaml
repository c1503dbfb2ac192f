# docker compose -f docker/compose.yaml up --build --detach --scale worker=4
name: seqml

x-node: &node
  image: seqml
  pull_policy: never
  init: true
  restart: unless-stopped
  # Ray's object store, which holds each data set once. With less, a large machine's Ray puts all of it on disk.
  shm_size: ${SEQML_SHM:-10gb}

services:
  service:
    <<: *node
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args:
        BASE: ${SEQML_BASE:-python:3.11-slim-bookworm}
        TORCH_INDEX: ${SEQML_TORCH_INDEX:-}
    entrypoint: [head.sh]
    command: []  # more options of `seqml serve`
    environment:
      SEQML_TOKEN: ${SEQML_TOKEN:-}  # if empty, one is generated and kept in the volume `home`
    ports:
      - ${SEQML_PUBLISH:-127.0.0.1:8642}:8642
    volumes:
      - ${SEQML_DATA:-data}:/data:ro
      - runs:/runs
      - home:/home/seqml
      - ray-token:/home/seqml/.ray

  worker:
    <<: *node
    entrypoint: [worker.sh]
    command: [--address, "service:6379", --num-cpus, "${SEQML_WORKER_CPUS:-2}"]
    volumes:
      - ray-token:/home/seqml/.ray:ro
    healthcheck:
      disable: true  # the image's asks the service. A worker that is not well exits
    depends_on:
      service:
        condition: service_healthy

volumes:
  data:
  runs:
  home:  # decoded data sets, downloads and the generated token
  ray-token:
