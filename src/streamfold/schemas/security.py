"""The `[kafka]` table of a job file. It says where a secret is, and never holds one."""

import re
from typing import Literal

import msgspec

# The keys that name files. In a job file they are relative to its folder.
FILE_KEYS = ("ca_file", "cert_file", "key_file", "password_file", "token_ca_file")

_SECRET_PROPERTY = re.compile(r"password|passphrase|secret|jaas|\.key(\.pem)?$", re.I)
# Results are right only with these as Streamfold sets them, or they have a key of their own.
_RESERVED_PROPERTIES = frozenset(
    {
        "acks",
        "auto.offset.reset",
        "bootstrap.servers",
        "enable.auto.commit",
        "enable.idempotence",
        "enable.partition.eof",
        "group.id",
        "isolation.level",
        "sasl.mechanism",
        "security.protocol",
        "transactional.id",
    }
)

Properties = dict[str, str | int | bool]


class Credentials(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Certificates and a password, for the brokers or for the schema registry."""

    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    username: str | None = None
    password_env: str | None = None
    password_file: str | None = None

    def __post_init__(self) -> None:
        if bool(self.password_env) + bool(self.password_file) != bool(self.username):
            raise ValueError("`username` goes with one of `password_env` and `password_file`")
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs `cert_file`")


class KafkaSecurity(Credentials, frozen=True, kw_only=True):
    """How to reach the brokers of every topic of the job, and their schema registry."""

    tls: bool = False
    sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    # Under OAUTHBEARER, the user and the password are the client's id and secret.
    token_url: str | None = None
    token_ca_file: str | None = None
    scope: str | None = None
    extensions: dict[str, str] = {}
    group: str | None = None
    properties: Properties = {}
    java_properties: Properties = {}
    registry: Credentials = Credentials()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sasl and not self.username:
            raise ValueError("`sasl` needs `username`, and `password_env` or `password_file`")
        if self.username and not self.sasl:
            raise ValueError("a user or a password needs `sasl`, which names the mechanism")
        oauth_keys = (self.token_url, self.token_ca_file, self.scope, self.extensions)
        if self.sasl != "OAUTHBEARER" and any(oauth_keys):
            raise ValueError('`token_url` and the other OAuth keys need `sasl = "OAUTHBEARER"`')
        if self.sasl == "OAUTHBEARER" and not is_web_address(self.token_url or ""):
            raise ValueError("OAUTHBEARER needs `token_url`: an http(s) URL with no password in it")
        if not all(re.fullmatch("[A-Za-z]+", name) for name in self.extensions):
            raise ValueError("the names of OAuth `extensions` are made of letters")
        for name in (*self.properties, *self.java_properties):
            if _SECRET_PROPERTY.search(name):
                raise ValueError(
                    f"the property {name!r} is a secret, which a job file must not hold; "
                    "use `password_env`, `password_file` or `key_file`"
                )
            if name in _RESERVED_PROPERTIES:
                raise ValueError(f"the property {name!r} is set by Streamfold")
        timeout = (self.properties | self.java_properties).get("transaction.timeout.ms", 0)
        if not str(timeout).isdecimal():
            raise ValueError("transaction.timeout.ms must be a whole number")

    @property
    def encrypted(self) -> bool:
        return self.tls or self.ca_file is not None or self.cert_file is not None


def is_web_address(url: str) -> bool:
    """Whether this is an HTTP or HTTPS URL with no user or password in it."""
    return re.fullmatch(r"https?://[^@/\s]+(/\S*)?", url) is not None


UNSECURED = KafkaSecurity()
