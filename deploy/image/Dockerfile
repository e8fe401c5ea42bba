# Built by deploy/image/build. The base must have glibc and CA certificates; it needs no shell.
ARG BASE=gcr.io/distroless/cc-debian12
FROM ${BASE}
COPY natron /usr/bin/natron
COPY --chown=65532:65532 state /var/lib/natron
ENV NATRON_STATE_DIR=/var/lib/natron NATRON_LOG_JSON=1
USER 65532:65532
ENTRYPOINT ["/usr/bin/natron"]
