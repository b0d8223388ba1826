# For Flink's Kubernetes operator. NEVER RUN: it follows the operator's documentation only.
# Build the image from docker/Dockerfile, add flink-s3-fs-presto under Flink's plugins/, and give it
# the /docker-entrypoint.sh of Flink's own image, which the operator calls.
apiVersion: v1
kind: ConfigMap
metadata: {name: streamfold-job}
data:
  job.toml: |
    source = "kafka://kafka:9092/samples"
    target = "class"
    memory = 600
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: streamfold}
spec:
  image: streamfold:latest
  flinkVersion: v2_2
  serviceAccount: flink
  flinkConfiguration:
    python.executable: python
    python.client.executable: python
    execution.checkpointing.dir: s3://BUCKET/checkpoints
    execution.checkpointing.savepoint-dir: s3://BUCKET/savepoints
  podTemplate:
    spec:
      containers:
        - name: flink-main-container
          volumeMounts: [{name: job, mountPath: /job}]
      volumes: [{name: job, configMap: {name: streamfold-job}}]
  jobManager:
    # To resume, the JobManager's Python rebuilds the job's state.
    resource: {memory: 4g, cpu: 1}
  taskManager:
    resource: {memory: 4g, cpu: 2}
  job:
    jarURI: local:///opt/flink/opt/flink-python-2.2.1.jar
    entryClass: org.apache.flink.client.python.PythonDriver
    args: [--pyModule, streamfold.cluster.entry, /job/job.toml]
    # The other modes would restore Flink's state without Streamfold's client.
    upgradeMode: savepoint
