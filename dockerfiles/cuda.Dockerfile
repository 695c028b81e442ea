# dtfuzz with a CUDA build of torch, to run with --gpus all. From the repository's root:
#   docker build -f dockerfiles/cuda.Dockerfile -t dtfuzz:cuda .
FROM python:3.12-slim-bookworm

# Inductor and Triton need a compiler. CUDA comes in torch's wheels, and the driver from the host.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 dtfuzz \
    && install -d -o dtfuzz -g dtfuzz /data

# An empty version takes the index's newest, which suits a nightly index.
ARG TORCH_VERSION=2.13.0
ARG TORCH_INDEX=https://pypi.org/simple
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --pre --index-url "${TORCH_INDEX}" \
    "torch${TORCH_VERSION:+==${TORCH_VERSION}}"

COPY pyproject.toml README.md /opt/dtfuzz/
COPY seeds /opt/dtfuzz/seeds
COPY src /opt/dtfuzz/src
ARG EXTRAS=web
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "/opt/dtfuzz[${EXTRAS}]"

USER 10001
ENV DTFUZZ_DB=/data/dtfuzz.db
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /data
WORKDIR /data
EXPOSE 8765
ENTRYPOINT ["dtfuzz"]
CMD ["run"]
