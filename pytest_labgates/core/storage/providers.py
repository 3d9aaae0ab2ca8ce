"""Make the client for a bucket, from its provider's usual variables and login files.

With no credentials, obstore asks the cloud's metadata address for some. That is a host which the
user never named, so a bucket with no credentials is refused instead.
"""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pytest_labgates.core.extras import require
from pytest_labgates.core.results import InputError
from pytest_labgates.core.storage.failures import StorageError

RETRIES: dict[str, Any] = {
    "max_retries": 10,
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=3)},
    # This counts from the start of a request, and a shard's stream may be cut hours into it.
    "retry_timeout": timedelta(hours=24),
}

_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_", "HOME")
_SWITCHES = ("_SKIP_SIGNATURE", "_USE_AZURE_CLI")
_AWS_FILES = {
    "AWS_CONFIG_FILE": "~/.aws/config",
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
}
_GCLOUD_LOGIN = "~/.config/gcloud/application_default_credentials.json"


def _aws_profile() -> dict[str, Any]:
    """The credentials, region and endpoint of `AWS_PROFILE`, or of the default profile."""
    files = [os.path.expanduser(os.environ.get(*file)) for file in _AWS_FILES.items()]
    if not os.environ.get("AWS_PROFILE") and not any(map(os.path.isfile, files)):
        return {}
    boto3 = require("boto3", extra="cloud")
    import botocore.session
    from botocore.configprovider import ConfiguredEndpointProvider
    from obstore.auth.boto3 import Boto3CredentialProvider

    core = botocore.session.Session()
    core.get_component("credential_provider").remove("iam-role")  # It asks the metadata address.
    session = boto3.Session(botocore_session=core, region_name=os.environ.get("AWS_REGION"))
    if session.get_credentials() is None:
        return {}
    # botocore renews credentials 10 minutes before they expire, at the latest.
    provider = Boto3CredentialProvider(session, ttl=timedelta(minutes=10))
    endpoint = ConfiguredEndpointProvider(
        core.full_config, core.get_scoped_config(), "s3"
    ).provide()
    return {"credential_provider": provider} | ({"endpoint": endpoint} if endpoint else {})


def _google_file() -> dict[str, Any]:
    """A key, a user's login, or a keyless file: workload identity or an impersonated account."""
    named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    path = named or os.path.expanduser(_GCLOUD_LOGIN)
    if not named and not os.path.isfile(path):
        return {}
    auth = require("google.auth", extra="cloud")
    from obstore.auth.google import GoogleCredentialProvider

    # It warns against files from strangers. `auth.default` would go on to the metadata address.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        credentials, _ = auth.load_credentials_from_file(path)
    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    scoped = auth.credentials.with_scopes_if_required(credentials, scopes)
    provider = GoogleCredentialProvider(scoped)
    return {"credential_provider": provider}


@dataclass(frozen=True, kw_only=True)
class Provider:
    """Its sources of credentials, in the order in which they are tried."""

    store: str
    """The name of obstore's class."""
    keys: Sequence[str]
    """Each entry lists variables that are enough together."""
    login: Callable[[], dict[str, Any]] = dict
    """The store's arguments from the user's login files, if there are any."""
    machine: Sequence[str]
    """Variables, as in `keys`, that give the identity of the machine or container."""
    advice: str

    def arguments(self) -> dict[str, Any] | None:
        """What the store needs beside the environment, or None if there are no credentials."""
        if _has_any(self.keys):
            return {}
        return self.login() or ({} if _has_any(self.machine) else None)


PROVIDERS = {
    "s3": Provider(
        store="S3Store",
        keys=("AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY", "AWS_SKIP_SIGNATURE"),
        login=_aws_profile,
        machine=(
            "AWS_WEB_IDENTITY_TOKEN_FILE AWS_ROLE_ARN",
            "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
            "AWS_METADATA_ENDPOINT",
        ),
        advice="Set AWS_PROFILE to a profile in ~/.aws, or AWS_ACCESS_KEY_ID, "
        "AWS_SECRET_ACCESS_KEY and AWS_REGION, or AWS_SKIP_SIGNATURE=true for a public bucket.",
    ),
    "gs": Provider(
        store="GCSStore",
        keys=(
            "GOOGLE_SERVICE_ACCOUNT",
            "GOOGLE_SERVICE_ACCOUNT_PATH",
            "GOOGLE_SERVICE_ACCOUNT_KEY",
            "GOOGLE_SKIP_SIGNATURE",
        ),
        login=_google_file,
        machine=("GCE_METADATA_HOST",),
        advice="Set GOOGLE_APPLICATION_CREDENTIALS to a file of credentials, "
        "or GOOGLE_SKIP_SIGNATURE=true for a public bucket.",
    ),
    "az": Provider(
        store="AzureStore",
        keys=(
            "AZURE_STORAGE_ACCOUNT_KEY",
            "AZURE_STORAGE_ACCESS_KEY",
            "AZURE_STORAGE_SAS_KEY",
            "AZURE_STORAGE_SAS_TOKEN",
            "AZURE_STORAGE_TOKEN",
            "AZURE_CLIENT_ID AZURE_TENANT_ID AZURE_CLIENT_SECRET",
            "AZURE_CLIENT_ID AZURE_TENANT_ID AZURE_FEDERATED_TOKEN_FILE",
            "AZURE_USE_AZURE_CLI",
            "AZURE_SKIP_SIGNATURE",
        ),
        machine=("AZURE_MSI_ENDPOINT",),
        advice="Set AZURE_STORAGE_ACCOUNT_NAME, "
        "and AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_KEY.",
    ),
}


def _has_any(choices: Sequence[str]) -> bool:
    return any(all(map(_is_set, names.split())) for names in choices)


def _is_set(name: str) -> bool:
    value = os.environ.get(name, "")
    return value.lower() in ("1", "true", "yes", "on") if name.endswith(_SWITCHES) else bool(value)


def client(bucket: str, *, retries: bool = True) -> Any:
    """The obstore client for `s3://bucket`. Making it sends no request to the bucket."""
    variables = frozenset(item for item in os.environ.items() if item[0].startswith(_PREFIXES))
    return _client(bucket, variables, retries)


@functools.lru_cache(maxsize=32)
def _client(bucket: str, variables: frozenset[tuple[str, str]], retries: bool) -> Any:
    """Kept for the process, so that one task's connections serve the next."""
    obstore = require("obstore", extra="cloud")
    scheme, _, name = bucket.partition("://")
    provider = PROVIDERS[scheme]
    try:
        arguments = provider.arguments()
        if arguments is None:
            raise StorageError("io", bucket, f"has no credentials. {provider.advice}")
        endpoints = [value for key, value in variables if "ENDPOINT" in key or "BASE_URL" in key]
        endpoints.append(arguments.get("endpoint", ""))
        options = {
            "timeout": "24h",
            "read_timeout": "60s",
            "allow_http": any(endpoint.startswith("http://") for endpoint in endpoints),
        }
        retry_config = RETRIES if retries else {"max_retries": 0}
        store = getattr(obstore.store, provider.store)
        return store(name, client_options=options, retry_config=retry_config, **arguments)
    except InputError:
        raise
    except Exception as error:  # Three libraries' errors, whose text may hold a key.
        message = f"has credentials or an endpoint that cannot be used ({type(error).__name__})."
        raise StorageError("io", bucket, f"{message} {provider.advice}") from None
