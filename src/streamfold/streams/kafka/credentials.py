"""Reading the passwords, certificates and tokens that a job's `[kafka]` table points to."""

import os
import ssl
from pathlib import Path
from typing import NoReturn

import requests
from requests.auth import HTTPBasicAuth

from streamfold.errors import StreamfoldError
from streamfold.schemas.security import Credentials, KafkaSecurity

_TOKEN_SECONDS = 15


def read_password(credentials: Credentials, service: str = "Kafka") -> str:
    if credentials.password_file:
        source = f"the file {credentials.password_file}"
        try:
            password = Path(credentials.password_file).read_text("utf-8").rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "not UTF-8"
            raise StreamfoldError(
                f"cannot read the {service} password in {source}: {cause}"
            ) from None
    else:
        # Not named, in case the password itself was put there by mistake.
        source = "the environment variable that `password_env` names"
        password = os.environ.get(credentials.password_env or "", "")
    if not password:
        raise StreamfoldError(f"there is no {service} password in {source}")
    return password


def tls_context(credentials: Credentials) -> ssl.SSLContext:
    """Load the certificates and the key, and say what is wrong with any that cannot be used."""
    try:
        context = ssl.create_default_context(cafile=credentials.ca_file)
    except OSError as error:
        cause = "no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise StreamfoldError(f"cannot use the ca_file {credentials.ca_file}: {cause}") from None
    if credentials.cert_file:
        try:
            context.load_cert_chain(credentials.cert_file, credentials.key_file, _refuse_passphrase)
        except OSError as error:
            unmatched = "they are not a certificate and its key in PEM form"
            cause = unmatched if isinstance(error, ssl.SSLError) else error.strerror
            raise StreamfoldError(
                f"cannot use the cert_file {credentials.cert_file} with the key in "
                f"{credentials.key_file or credentials.cert_file}: {cause}"
            ) from None
    return context


def fetch_token(security: KafkaSecurity) -> str:
    """Get an access token by OAuth's client credentials grant."""
    assert security.token_url and security.username
    try:
        response = requests.post(
            security.token_url,
            {"grant_type": "client_credentials", "scope": security.scope},
            auth=HTTPBasicAuth(security.username.encode(), read_password(security).encode()),
            verify=security.token_ca_file or True,
            timeout=_TOKEN_SECONDS,
        )
        response.raise_for_status()
        return str(response.json()["access_token"])
    except requests.HTTPError:
        cause = f"HTTP {response.status_code}; check `username`, the password and `scope`"
    except requests.exceptions.SSLError:
        cause = "its certificate is not trusted; check `token_ca_file`"
    except (ValueError, KeyError, TypeError):
        cause = "its answer holds no access_token; check `token_url`"
    except OSError:
        cause = "it cannot be reached; check `token_url` and `token_ca_file`"
    raise StreamfoldError(f"{security.token_url} gave no token for {security.username!r}: {cause}")


def _refuse_passphrase() -> NoReturn:
    raise StreamfoldError(
        "the client's key has a passphrase, which is not supported; "
        "write one without: openssl pkcs8 -topk8 -nocrypt -in KEY -out NEW_KEY"
    )
