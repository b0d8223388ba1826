# One image for the JobManager, the TaskManagers and the client. Flink and Java come from the same
# Python packages as on a laptop, so their versions cannot differ from the client's.
FROM python:3.12-slim-bookworm

COPY pyproject.toml README.md LICENSE /tmp/source/
COPY src /tmp/source/src
COPY docker/install.sh /tmp/source/

ENV FLINK_HOME=/opt/streamfold/flink \
    JAVA_HOME=/opt/streamfold/java \
    STREAMFOLD_CACHE=/opt/streamfold/cache \
    STREAMFOLD_STATE=/state/client \
    PATH=/opt/streamfold/python/bin:/opt/streamfold/flink/bin:$PATH

ARG STREAMFOLD_MAVEN_MIRROR=""
RUN sh /tmp/source/install.sh /tmp/source /opt/streamfold \
    && useradd --create-home --uid 9999 streamfold \
    && mkdir /state \
    && chown -R streamfold /state /opt/streamfold/cache /opt/streamfold/flink/log \
    && rm -r /tmp/source

USER streamfold
WORKDIR /state
CMD ["streamfold", "--help"]
