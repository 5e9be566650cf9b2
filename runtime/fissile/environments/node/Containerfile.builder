# Keep this base the same as the server's: native addons are built for its Node.
ARG BASE=docker.io/library/node:22-bookworm-slim
FROM ${BASE}

# The same words as in the server's recipe, so that one cached layer serves both.
RUN command -v npm || (apt-get update && apt-get install -y --no-install-recommends nodejs npm)
# The compiler and Python are for node-gyp.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates g++ git make python3 \
 && rm -rf /var/lib/apt/lists/*

COPY builder /opt/fissile/builder
COPY build /usr/local/bin/build

ENV HOME=/tmp
USER 10001:10001
WORKDIR /tmp
