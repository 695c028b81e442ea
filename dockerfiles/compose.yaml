# A CPU campaign, and its dashboard at http://localhost:8765/:
#   docker compose -f dockerfiles/compose.yaml up --build
name: dtfuzz

x-dtfuzz: &dtfuzz
  build:
    context: ..
    dockerfile: dockerfiles/cpu.Dockerfile
    args:
      - TORCH_VERSION
      - TORCH_INDEX
  init: true # reaps the compilers of a worker that was killed
  volumes:
    # Not read-only for the dashboard either: SQLite's readers share a file with its writer.
    - store:/data

services:
  campaign:
    <<: *dtfuzz
    command: [run]
    network_mode: none
    restart: on-failure:5
    stop_grace_period: 15s

  dashboard:
    <<: *dtfuzz
    command: [serve, --host, 0.0.0.0, --allow-host, dashboard]
    depends_on: [campaign]
    ports:
      - 127.0.0.1:8765:8765
    restart: unless-stopped # it exits until the campaign has made the store
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:8765/healthz")

volumes:
  store:
