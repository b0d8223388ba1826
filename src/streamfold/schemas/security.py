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
