# docker build --target agent -t nightfleet-agent .
# docker build --target coordinator -t nightfleet-coordinator .
# BASE is any Debian image with Python 3.11 or later, and its venv module.
ARG BASE=python:3.12-slim-bookworm

FROM ${BASE} AS base
ENV PATH=/opt/nightfleet/bin:$PATH \
    NIGHTFLEET_HOME=/data/home \
    XDG_CACHE_HOME=/data/cache
RUN useradd --system --uid 10001 --home-dir /data nightfleet \
    && install --directory --owner nightfleet --mode 0700 /data

FROM base AS agent-build
COPY . /source
RUN python3 -m venv /opt/nightfleet \
    && pip install --no-cache-dir --constraint /source/requirements.lock '/source[routes,vision]'

FROM agent-build AS coordinator-build
RUN /source/deploy/cpu-torch.sh /opt/nightfleet/bin/python \
    && pip install --no-cache-dir --constraint /source/requirements.lock '/source[backbones,coordinator]'

FROM base AS agent
COPY --from=agent-build /opt/nightfleet /opt/nightfleet
USER nightfleet
VOLUME /data
HEALTHCHECK --start-period=60s CMD ["python", "-c", "from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:8472/healthz', timeout=10)"]
ENTRYPOINT ["nightfleet"]
CMD ["agent", "run"]

FROM base AS coordinator
RUN apt-get update \
    && apt-get install --yes --no-install-recommends mosquitto \
    && rm -r /var/lib/apt/lists/*
COPY --from=coordinator-build /opt/nightfleet /opt/nightfleet
USER nightfleet
VOLUME /data
EXPOSE 8470 8471
HEALTHCHECK --start-period=60s CMD ["python", "-c", "from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:8470/healthz', timeout=10)"]
ENTRYPOINT ["nightfleet"]
CMD ["coordinator", "run"]
