"""Make the client for a bucket, from its provider's usual environment variables.

With no credentials, obstore asks the cloud's metadata address for some. That is a host which the
user never named, so a bucket with no credentials in the environment is refused instead.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_labgates.core.extras import require
from pytest_labgates.core.storage.failures import StorageError

_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_")
_SWITCHES = ("_SKIP_SIGNATURE", "_USE_AZURE_CLI")
_GCLOUD_LOGIN = "~/.config/gcloud/application_default_credentials.json"


@dataclass(frozen=True)
class Provider:
    store: str
    """The name of obstore's class."""
    credentials: tuple[str, ...]
    """Each entry lists variables that are enough together."""
    advice: str
    login_file: str = ""

    def has_credentials(self, environment: Mapping[str, str]) -> bool:
        if self.login_file and os.path.isfile(os.path.expanduser(self.login_file)):
            return True
        return any(
            all(_is_set(name, environment) for name in names.split()) for names in self.credentials
        )


PROVIDERS = {
    "s3": Provider(
        "S3Store",
        (
            "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY",
            "AWS_WEB_IDENTITY_TOKEN_FILE AWS_ROLE_ARN",
            "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
            "AWS_METADATA_ENDPOINT",
            "AWS_SKIP_SIGNATURE",
        ),
        "Set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION, "
        "or AWS_SKIP_SIGNATURE=true for a public bucket.",
    ),
    "gs": Provider(
        "GCSStore",
        (
            "GOOGLE_APPLICATION_CREDENTIALS",
            "GOOGLE_SERVICE_ACCOUNT",
            "GOOGLE_SERVICE_ACCOUNT_PATH",
            "GOOGLE_SERVICE_ACCOUNT_KEY",
            "GCE_METADATA_HOST",
            "GOOGLE_SKIP_SIGNATURE",
        ),
        "Set GOOGLE_APPLICATION_CREDENTIALS, or GOOGLE_SKIP_SIGNATURE=true for a public bucket.",
        login_file=_GCLOUD_LOGIN,
    ),
    "az": Provider(
        "AzureStore",
        (
            "AZURE_STORAGE_ACCOUNT_KEY",
            "AZURE_STORAGE_ACCESS_KEY",
            "AZURE_STORAGE_SAS_KEY",
            "AZURE_STORAGE_SAS_TOKEN",
            "AZURE_STORAGE_TOKEN",
            "AZURE_CLIENT_ID AZURE_TENANT_ID AZURE_CLIENT_SECRET",
            "AZURE_CLIENT_ID AZURE_TENANT_ID AZURE_FEDERATED_TOKEN_FILE",
            "AZURE_USE_AZURE_CLI",
            "AZURE_MSI_ENDPOINT",
            "AZURE_SKIP_SIGNATURE",
        ),
        "Set AZURE_STORAGE_ACCOUNT_NAME, and AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_KEY.",
    ),
}


def _is_set(name: str, environment: Mapping[str, str]) -> bool:
    value = environment.get(name, "")
    return value.lower() in ("1", "true", "yes", "on") if name.endswith(_SWITCHES) else bool(value)


def provider_of(url: str) -> Provider:
    return PROVIDERS[url.partition("://")[0]]


def client(bucket: str) -> Any:
    """The obstore client for `s3://bucket`. Making it sends no request."""
    require("obstore", extra="cloud")
    provider = provider_of(bucket)
    if not provider.has_credentials(os.environ):
        message = f"has no credentials in the environment. {provider.advice}"
        raise StorageError("io", bucket, message)
    variables = frozenset(item for item in os.environ.items() if item[0].startswith(_PREFIXES))
    return _client(bucket, variables)


@functools.lru_cache(maxsize=32)
def _client(bucket: str, variables: frozenset[tuple[str, str]]) -> Any:
    """Kept for the process, so that one task's connections serve the next."""
    import obstore

    provider = provider_of(bucket)
    endpoints = [value for name, value in variables if "ENDPOINT" in name or "BASE_URL" in name]
    options: dict[str, Any] = {"timeout": "24h", "read_timeout": "60s"}
    if any(endpoint.startswith("http://") for endpoint in endpoints):
        options["allow_http"] = True
    try:
        # Retries are made by the caller, which counts every request.
        return getattr(obstore.store, provider.store)(
            bucket.partition("://")[2], client_options=options, retry_config={"max_retries": 0}
        )
    except (obstore.exceptions.BaseError, ValueError):
        message = f"has credentials or an endpoint that cannot be used. {provider.advice}"
        raise StorageError("io", bucket, message) from None
