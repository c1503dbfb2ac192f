# From the repository's root: docker build -f docker/Dockerfile -t seqml .
# BASE is any Debian or Ubuntu image whose python3 is 3.11 or later, or can be installed so.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

USER root
RUN python3 -c 'import ensurepip' 2>/dev/null || { \
      apt-get update && apt-get install -y --no-install-recommends python3 python3-venv ca-certificates \
      && rm -rf /var/lib/apt/lists/*; } \
    && python3 -m venv /opt/seqml
ENV PATH=/opt/seqml/bin:${PATH}

# pip's default torch is the CUDA build, which also runs on CPUs. TORCH_INDEX can name an index with another.
# It has a layer of its own, so that a change to seqml does not fetch it again.
ARG TORCH_INDEX=
COPY constraints.txt /opt/seqml/
RUN pip install --no-cache-dir -c /opt/seqml/constraints.txt ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} torch

COPY pyproject.toml README.md LICENSE /src/
COPY seqml /src/seqml
COPY tune /src/tune
COPY docker/head.sh docker/worker.sh /opt/seqml/bin/
# KubeRay needs Ray's dashboard, which ray[default] brings.
# Each trial records seqml-image: the base's name, and a hash of the packages and of seqml's files.
ARG BASE
RUN pip install --no-cache-dir -c /opt/seqml/constraints.txt '/src[hdf5,mlflow,pretrained,service,wandb]' 'ray[default]' \
    && hash=$({ dpkg-query -W; python3 -V; pip freeze; find /src -type f -exec sha256sum {} + | sort; } | sha256sum) \
    && printf '%s %.16s\n' "$BASE" "$hash" > /opt/seqml/seqml-image \
    && rm -r /src \
    && useradd --uid 10001 --no-create-home seqml \
    && install -d -m 1777 /home/seqml /runs \
    && install -d -m 0700 -o seqml /home/seqml/.ray \
    && mkdir /data
# Without this file in its HOME, a Ray head asks cloud metadata services where it runs.
RUN echo '{}' > /home/seqml/ray_bootstrap_config.yaml && chown seqml /home/seqml/ray_bootstrap_config.yaml

USER 10001
# USER is for `docker run --user`, whose id has no name here.
ENV HOME=/home/seqml USER=seqml SEQML_OUT=/runs SEQML_DATA=/data
# GKE mounts the card's driver there, and leaves it to the image to find it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
WORKDIR /home/seqml
EXPOSE 8642
HEALTHCHECK --interval=10s --timeout=10s --start-period=2m \
    CMD ["python3", "-c", "import httpx; httpx.get('http://127.0.0.1:8642/healthz', trust_env=False).raise_for_status()"]
ENTRYPOINT ["seqml"]
CMD ["serve", "--host", "0.0.0.0"]
