from kafka import KafkaAdminClient

from streamfold.streams.kafka.client_internals import advertised_addresses, logged_in_client


def test_the_private_names_of_kafka_python_have_not_moved(kafka):
    with KafkaAdminClient(bootstrap_servers=kafka, kafka_client=logged_in_client) as admin:
        assert advertised_addresses(admin) == [kafka]
