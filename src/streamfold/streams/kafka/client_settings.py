"""The job's `[kafka]` table, as settings for librdkafka, kafka-python and Flink's connector."""

import re
import ssl
from pathlib import Path
from typing import Any

from streamfold.errors import StreamfoldError
from streamfold.schemas.security import KafkaSecurity, Properties
from streamfold.streams.kafka.credentials import fetch_token, read_password, tls_context

_SHADED = "org.apache.flink.kafka.shaded.org.apache.kafka"
_LOGIN_MODULES = {
    "PLAIN": "plain.PlainLoginModule",
    "SCRAM-SHA-256": "scram.ScramLoginModule",
    "SCRAM-SHA-512": "scram.ScramLoginModule",
    "OAUTHBEARER": "oauthbearer.OAuthBearerLoginModule",
}


def protocol(security: KafkaSecurity) -> str:
    return ("SASL_" if security.sasl else "") + ("SSL" if security.encrypted else "PLAINTEXT")


def librdkafka_settings(security: KafkaSecurity) -> dict[str, str]:
    """Give the settings of confluent-kafka's clients, which do the bulk reading and writing."""
    settings = {"security.protocol": protocol(security), "sasl.mechanism": security.sasl}
    if security.encrypted:
        settings |= {
            # `probe` looks for the system's certificates in their usual places.
            "ssl.ca.location": security.ca_file or ssl.get_default_verify_paths().cafile or "probe",
            "ssl.certificate.location": security.cert_file,
            "ssl.key.location": security.key_file or security.cert_file,
        }
    if security.token_url:
        settings |= {
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": security.token_url,
            "sasl.oauthbearer.client.id": security.username,
            "sasl.oauthbearer.client.secret": read_password(security),
            "sasl.oauthbearer.scope": security.scope,
            "sasl.oauthbearer.extensions": ",".join(map("=".join, security.extensions.items())),
            "https.ca.location": security.token_ca_file or "probe",
        }
    elif security.sasl:
        settings |= {"sasl.username": security.username, "sasl.password": read_password(security)}
    return {key: value for key, value in settings.items() if value} | _texts(security.properties)


def kafka_python_settings(security: KafkaSecurity) -> dict[str, Any]:
    """Give the keyword arguments of kafka-python's consumer, which reads results."""
    from kafka.net.sasl.oauth import AbstractTokenProvider

    class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
        def token(self) -> str:
            return fetch_token(security)

        def extensions(self) -> dict[str, str]:
            return security.extensions

    return {
        "security_protocol": protocol(security),
        "ssl_context": tls_context(security) if security.encrypted else None,
        "sasl_mechanism": security.sasl,
        "sasl_plain_username": security.username,
        "sasl_plain_password": read_password(security) if security.sasl else None,
        "sasl_oauth_token_provider": TokenProvider(),
    }


def connector_properties(security: KafkaSecurity) -> dict[str, str]:
    """Give the properties of Kafka's Java clients. They go into the job graph, so hold no secret.

    A config provider looks up the password and the key on the machine where the client runs.
    """
    properties = {"security.protocol": protocol(security)}
    if security.ca_file:
        properties["ssl.truststore.type"] = "PEM"
        properties["ssl.truststore.certificates"] = _certificates(security.ca_file)
    if security.cert_file:
        properties["ssl.keystore.type"] = "PEM"
        properties["ssl.keystore.certificate.chain"] = _certificates(security.cert_file)
        properties["ssl.keystore.key"] = _key_reference(security.key_file or security.cert_file)
    if security.sasl:
        properties["sasl.mechanism"] = security.sasl
        properties["sasl.jaas.config"] = _jaas_entry(security)
    if security.token_url:
        oauth = f"{_SHADED}.common.security.oauthbearer"
        properties["sasl.login.callback.handler.class"] = f"{oauth}.OAuthBearerLoginCallbackHandler"
        # The default one needs a library that the connector lacks.
        properties["sasl.oauthbearer.jwt.validator.class"] = f"{oauth}.ClientJwtValidator"
        properties["sasl.oauthbearer.token.endpoint.url"] = security.token_url
    if security.sasl or security.cert_file:
        providers = f"{_SHADED}.common.config.provider"
        properties["config.providers"] = "file,env"
        properties["config.providers.file.class"] = f"{providers}.DirectoryConfigProvider"
        properties["config.providers.env.class"] = f"{providers}.EnvVarConfigProvider"
    return properties | _texts(security.properties | security.java_properties)


def java_options(security: KafkaSecurity) -> list[str]:
    """Give the options that Flink's JVMs need: Kafka's client calls only a listed token URL."""
    url = security.token_url
    return [f"-D{_SHADED}.sasl.oauthbearer.allowed.urls={url}"] if url else []


def _texts(properties: Properties) -> dict[str, str]:
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in properties.items()
    }


def _jaas_entry(security: KafkaSecurity) -> str:
    options, secret = {"username": security.username}, "password"
    if security.token_url:
        options, secret = {"clientId": security.username, "scope": security.scope}, "clientSecret"
        options |= {f"extension_{name}": value for name, value in security.extensions.items()}
    if security.token_ca_file:
        options["ssl.truststore.type"] = "PEM"
        options["ssl.truststore.certificates"] = _certificates(security.token_ca_file)
    listed = " ".join(f"{name}={_quoted(value)}" for name, value in options.items() if value)
    file = security.password_file
    reference = _file_reference(file) if file else f"${{env:{security.password_env}}}"
    # In JAAS a line's end closes a quote. So a password file may end in a newline, or not.
    return (
        f"{_SHADED}.common.security.{_LOGIN_MODULES[str(security.sasl)]} required {listed} "
        f"{secret}={_quote_for(read_password(security))}{reference}\n;"
    )


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _quote_for(password: str) -> str:
    """Choose a quote that the password lacks, as a JAAS syntax error would print it."""
    quotes = [quote for quote in "\"'" if quote not in password]
    if not quotes or any(character in password for character in "\\\r\n"):
        raise StreamfoldError(
            "Flink cannot be handed a Kafka password that has a backslash, a line break or both "
            "kinds of quote; choose another password, or use --engine local"
        )
    return quotes[0]


def _file_reference(path: str) -> str:
    file = Path(path).absolute()
    return f"${{file:{file.parent}:{file.name}}}"


def _key_reference(path: str) -> str:
    if "BEGIN PRIVATE KEY" not in _read(path):
        raise StreamfoldError(
            f"Flink reads a client's key only in PKCS #8 form, and {path} has none; "
            "convert it: openssl pkcs8 -topk8 -nocrypt -in KEY -out NEW_KEY"
        )
    return _file_reference(path)


def _certificates(path: str) -> str:
    """Read only the certificates, so that a key in the same file stays out of the job graph."""
    return "\n".join(re.findall(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", _read(path), re.DOTALL))


def _read(path: str) -> str:
    try:
        return Path(path).read_text("latin-1")
    except OSError as error:
        raise StreamfoldError(f"cannot read {path}: {error.strerror}") from None
