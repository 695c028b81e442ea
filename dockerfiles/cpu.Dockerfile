# dtfuzz with a CPU build of torch. From the repository's root:
#   docker build -f dockerfiles/cpu.Dockerfile -t dtfuzz:cpu .
FROM python:3.12-slim-bookworm

# Inductor builds its kernels with g++.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 dtfuzz \
    && install -d -o dtfuzz -g dtfuzz /data

# An empty version takes the index's newest, which suits a nightly index.
ARG TORCH_VERSION=2.13.0
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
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
VOLUME /data
WORKDIR /data
EXPOSE 8765
ENTRYPOINT ["dtfuzz"]
CMD ["run"]
