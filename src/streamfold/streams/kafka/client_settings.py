"""The job's `[kafka]` table, as settings for kafka-python and for Flink's connector."""

import os
import re
import ssl
from pathlib import Path
from typing import Any

from streamfold.errors import StreamfoldError
from streamfold.schemas.security import KafkaSecurity

_SHADED = "org.apache.flink.kafka.shaded.org.apache.kafka.common"


def client_options(security: KafkaSecurity) -> dict[str, Any]:
    """Keyword arguments for kafka-python."""
    options: dict[str, Any] = {"security_protocol": _protocol(security), "ssl_context": None}
    if security.encrypted:
        options["ssl_context"] = _tls_context(security)
    if security.sasl:
        options["sasl_mechanism"] = security.sasl
        options["sasl_plain_username"] = security.username
        options["sasl_plain_password"] = _password(security)
    return options


def connector_properties(security: KafkaSecurity) -> dict[str, str]:
    """Properties for Kafka's Java clients. They go into the job graph, so they hold no secret.

    A config provider looks the password up on the machine where the client runs.
    """
    properties = {"security.protocol": _protocol(security)}
    if security.ca_file:
        properties["ssl.truststore.type"] = "PEM"
        properties["ssl.truststore.certificates"] = _certificates(security)
    if security.sasl:
        if security.password_file:
            file = Path(security.password_file).absolute()
            provider, place = "DirectoryConfigProvider", f"{file.parent}:{file.name}"
        else:
            provider, place = "EnvVarConfigProvider", str(security.password_env)
        module = "plain.PlainLoginModule" if security.sasl == "PLAIN" else "scram.ScramLoginModule"
        username = str(security.username).replace("\\", "\\\\").replace('"', '\\"')
        properties["config.providers"] = "secret"
        properties["config.providers.secret.class"] = f"{_SHADED}.config.provider.{provider}"
        properties["sasl.mechanism"] = security.sasl
        # In JAAS a line's end closes a quote. So a password file may end in a newline, or not.
        properties["sasl.jaas.config"] = (
            f'{_SHADED}.security.{module} required username="{username}" '
            f"password={_quote_for(_password(security))}${{secret:{place}}}\n;"
        )
    return properties


def _protocol(security: KafkaSecurity) -> str:
    return ("SASL_" if security.sasl else "") + ("SSL" if security.encrypted else "PLAINTEXT")


def _quote_for(password: str) -> str:
    """Choose a quote that the password lacks, as a JAAS syntax error would print it."""
    quotes = [quote for quote in "\"'" if quote not in password]
    if not quotes or any(character in password for character in "\\\r\n"):
        raise StreamfoldError(
            "Flink cannot be handed a Kafka password that has a backslash, a line break or both "
            "kinds of quote; choose another password, or use --engine local"
        )
    return quotes[0]


def _password(security: KafkaSecurity) -> str:
    if security.password_file:
        source = f"the file {security.password_file}"
        try:
            password = Path(security.password_file).read_text("utf-8").rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "not UTF-8"
            raise StreamfoldError(f"cannot read the Kafka password in {source}: {cause}") from None
    else:
        # Not named, in case the password itself was put there by mistake.
        source = "the environment variable that `password_env` names"
        password = os.environ.get(security.password_env or "", "")
    if not password:
        raise StreamfoldError(f"there is no Kafka password in {source}")
    return password


def _tls_context(security: KafkaSecurity) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=security.ca_file)
    except OSError as error:
        cause = "no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise StreamfoldError(f"cannot use the ca_file {security.ca_file}: {cause}") from None


def _certificates(security: KafkaSecurity) -> str:
    """Read only the certificates, so that a key in the same file stays out of the job graph."""
    text = Path(str(security.ca_file)).read_text("latin-1")
    return "\n".join(re.findall(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", text, re.DOTALL))
