name: streamfold

x-streamfold: &streamfold
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      STREAMFOLD_MAVEN_MIRROR: ${STREAMFOLD_MAVEN_MIRROR:-}
  init: true
  volumes:
    - state:/state
    - ./job.toml:/job.toml:ro

services:
  kafka:
    image: apache/kafka:4.1.2
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - topics:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      retries: 30

  # It keeps its schemas in a topic, so they last as long as the records that need them.
  registry:
    image: confluentinc/cp-schema-registry:8.0.0
    ports:
      - 127.0.0.1:8085:8085
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8085
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: PLAINTEXT://kafka:19092
      SCHEMA_REGISTRY_KAFKASTORE_TOPIC_REPLICATION_FACTOR: "1"
    depends_on:
      kafka: {condition: service_healthy}

  jobmanager:
    <<: *streamfold
    command:
      - jobmanager.sh
      - start-foreground
      - -D
      - jobmanager.rpc.address=jobmanager
      - -Djobmanager.bind-host=0.0.0.0
      - -Drest.address=jobmanager
      - -Drest.bind-address=0.0.0.0
      - -Dweb.submit.enable=false
      - -Dpython.executable=python
      - -Dexecution.checkpointing.dir=file:///state/checkpoints
      - -Dexecution.checkpointing.savepoint-dir=file:///state/savepoints
    ports:
      - 127.0.0.1:8081:8081
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as web; web.urlopen("http://localhost:8081/overview")
      interval: 5s
      retries: 60

  # More of them: docker compose up --detach --scale taskmanager=3 taskmanager
  taskmanager:
    <<: *streamfold
    command:
      - sh
      - -c
      - >-
        exec taskmanager.sh start-foreground
        -Djobmanager.rpc.address=jobmanager
        -Dtaskmanager.bind-host=0.0.0.0
        -Dtaskmanager.host=$$(hostname -i | cut -d' ' -f1)
        -Dtaskmanager.numberOfTaskSlots=2
        -Dtaskmanager.memory.process.size=4g
    restart: unless-stopped
    depends_on:
      jobmanager: {condition: service_healthy}

  # Something to learn from. Take it out once your own producers write to the topic.
  samples:
    <<: *streamfold
    command: [streamfold, generate, "agrawal:drift=100000", "kafka://kafka:19092/samples",
      --samples, "100000000", --rate, "1000"]
    depends_on:
      kafka: {condition: service_healthy}

  job:
    <<: *streamfold
    command: [streamfold, submit, /job.toml, --cluster, "http://jobmanager:8081"]
    # Until a TaskManager has registered and the topic has records, submit says so and fails.
    restart: on-failure:10
    depends_on:
      kafka: {condition: service_healthy}
      taskmanager: {condition: service_started}

volumes:
  state:
  topics:
