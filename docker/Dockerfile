# One image for the JobManager, the TaskManagers and the client. Flink and Java come from the same
# Python packages as on a laptop, so their versions cannot differ from the client's.

# This stage has a C compiler. On ARM, apache-flink has no wheel and is built from its source.
FROM python:3.12-bookworm AS build

COPY pyproject.toml README.md LICENSE /tmp/source/
COPY src /tmp/source/src
COPY docker/install.sh /tmp/source/

ARG STREAMFOLD_MAVEN_MIRROR=""
RUN sh /tmp/source/install.sh /tmp/source /opt/streamfold

FROM python:3.12-slim-bookworm

ENV FLINK_HOME=/opt/streamfold/flink \
    JAVA_HOME=/opt/streamfold/java \
    STREAMFOLD_CACHE=/opt/streamfold/cache \
    STREAMFOLD_STATE=/state/client \
    PATH=/opt/streamfold/python/bin:/opt/streamfold/flink/bin:$PATH

RUN useradd --create-home --uid 9999 streamfold && install -d -o streamfold /state
COPY --from=build --chown=streamfold /opt/streamfold /opt/streamfold

USER streamfold
WORKDIR /state
CMD ["streamfold", "--help"]
