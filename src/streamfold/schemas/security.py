"""The `[kafka]` table of a job file. It says where a secret is, and never holds one."""

from typing import Literal

import msgspec


class KafkaSecurity(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """TLS and SASL settings, for every topic of the job."""

    tls: bool = False
    ca_file: str | None = None
    sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    username: str | None = None
    password_env: str | None = None
    password_file: str | None = None

    def __post_init__(self) -> None:
        passwords = bool(self.password_env) + bool(self.password_file)
        if self.sasl and not (self.username and passwords == 1):
            raise ValueError("`sasl` needs `username`, and `password_env` or `password_file`")
        if not self.sasl and (self.username or passwords):
            raise ValueError("a user or a password needs `sasl`, which names the mechanism")

    @property
    def encrypted(self) -> bool:
        return self.tls or self.ca_file is not None


UNSECURED = KafkaSecurity()
