# The oarlock command and the Python package, for processors. From the project's root:
#   docker build --file launch/deploy/Dockerfile --tag oarlock:0.1.0 .
# Add --build-arg PACKAGES=torch for PyTorch scripts.
FROM debian:12-slim AS build
WORKDIR /source
COPY . .
RUN scripts/wheel

FROM debian:12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libcurl4 python3-venv \
    && rm -rf /var/lib/apt/lists/*
ARG PACKAGES=""
COPY --from=build /source/dist/ /tmp/dist/
RUN python3 -m venv /opt/oarlock \
    && /opt/oarlock/bin/pip install --no-cache-dir "$(echo /tmp/dist/oarlock-*.whl)[parquet]" $PACKAGES \
    && useradd --uid 1000 --create-home oarlock
ENV PATH=/opt/oarlock/bin:$PATH
USER 1000
WORKDIR /home/oarlock
# With no shell in between, so that SIGTERM reaches the node.
ENTRYPOINT ["oarlock"]
