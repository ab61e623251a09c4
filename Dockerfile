FROM python:3.11-slim-bookworm AS build

# PyPI's torch brings gigabytes of CUDA. Leave this empty to use pip's own index all the same.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG EXTRAS=neural,cluster
ARG VENV=/opt/retention-agent

WORKDIR /src
COPY constraints.txt ./
RUN python -m venv "$VENV" \
 && "$VENV/bin/pip" install --no-cache-dir --no-deps --constraint constraints.txt \
    ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch
COPY pyproject.toml ./
COPY retention_agent retention_agent
RUN "$VENV/bin/pip" install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]"


FROM python:3.11-slim-bookworm

# LightGBM needs libgomp. Debian keeps only the current version of a package, so a pin would break.
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install --yes --no-install-recommends libgomp1 \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --no-create-home --home-dir /state --shell /usr/sbin/nologin retention-agent \
 && install --directory --mode 1777 /state \
 && install --directory /policies
COPY --from=build /opt/retention-agent /opt/retention-agent

ENV PATH=/opt/retention-agent/bin:$PATH \
    RETENTION_AGENT_STATE=/state \
    RETENTION_AGENT_LISTEN=127.0.0.1:9847 \
    NUMBA_CACHE_DIR=/state/compiled
USER 10001:10001
VOLUME /state
EXPOSE 9847
HEALTHCHECK --interval=1m --timeout=10s --start-period=1m \
  CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['RETENTION_AGENT_LISTEN'].rpartition(':')[2])); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["retention-agent"]
CMD ["serve", "/policies"]
