# Build from the repository's root:  docker build -f deploy/Dockerfile -t tooltrace .
# The base may be any image whose `python3` is 3.11 or newer and can make a virtual environment.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY tooltrace tooltrace
COPY dashboard dashboard
COPY grafana grafana
RUN python3 -m venv /opt/tooltrace \
    && /opt/tooltrace/bin/pip install --no-cache-dir ".[serve,dashboard,notify]" \
    && mkdir /data

FROM ${BASE_IMAGE}
COPY --from=build /opt/tooltrace /opt/tooltrace
# A new Docker volume takes its owner from this folder.
COPY --from=build --chown=10001:10001 /data /data
ENV PATH=/opt/tooltrace/bin:$PATH \
    HOME=/data \
    PYTHONUNBUFFERED=1 \
    TOOLTRACE_STORE=/data/store
# A tooltrace.toml that is mounted in this folder applies.
WORKDIR /etc/tooltrace
USER 10001:10001
VOLUME /data
# Programs, readers and Prometheus; OTLP over gRPC; the board.
EXPOSE 4318 4317 8501
# The start period allows for loading a long journal.
HEALTHCHECK --start-period=10m --timeout=10s CMD ["python3", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 4318); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["tooltrace"]
CMD ["serve", "--host", "0.0.0.0", "--board-port", "8501", "--watch"]
