"""What S3 needs from Amazon's own library: the settings of a profile, and the keys that hold `//`."""

import os
from collections.abc import Iterator
from functools import cache
from typing import Any

from calframe.messages.errors import CalframeError, first_line


def find_settings() -> dict[str, str]:
    """The keys, the region and the endpoint, from the variables and the profile. With no keys, nothing is signed."""
    from botocore.configprovider import ConfiguredEndpointProvider
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        session, is_public = (
            _start_session(_list_variables()),
            os.environ.get("AWS_SKIP_SIGNATURE", "").lower() == "true",
        )
        credentials = None if is_public else _find_credentials(session)
        keys = credentials.get_frozen_credentials()[:3] if credentials else ()
        endpoint = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3").provide()
        found = {
            **dict(zip(("access_key_id", "secret_access_key", "session_token"), keys, strict=False)),
            "skip_signature": None if keys else "true",
            "region": os.environ.get("AWS_REGION") or session.get_config_variable("region"),
            "endpoint": None if session.get_config_variable("ignore_configured_endpoint_urls") else endpoint,
        }
    except (BotoCoreError, ClientError) as error:
        raise CalframeError(f"Cannot set up S3: {first_line(error)}. Check the AWS profile.") from error
    return {f"aws_{name}": value for name, value in found.items() if value}


class Bucket:
    """The three methods of an obstore store that calframe calls."""

    def __init__(self, root: str) -> None:
        self._name, self._client = root.partition("://")[2], _new_client(tuple(find_settings().items()))

    def head(self, key: str) -> dict[str, Any]:
        first = next(self._list(key), [])[:1]
        if not first or first[0]["path"] != key:
            raise FileNotFoundError(key)
        return first[0]

    def get_range(self, key: str, start: int, length: int) -> Any:
        span = f"bytes={start}-{start + length - 1}"
        return self._client.get_object(Bucket=self._name, Key=key, Range=span)["Body"].read()

    def _list(self, prefix: str) -> Iterator[list[dict[str, Any]]]:
        for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=prefix):
            found = page.get("Contents", ())
            yield [{"path": own["Key"].rstrip("/"), "size": own["Size"], "e_tag": own["ETag"]} for own in found]

    def list(self, folder: str) -> Iterator[Any]:
        return self._list(folder and f"{folder}/")


def _list_variables() -> tuple[tuple[str, str], ...]:
    return tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))


@cache
def _start_session(variables: object) -> Any:
    """botocore reads the `variables` itself, so they serve only as the cache's key."""
    from botocore.session import Session

    return Session()


@cache
def _find_credentials(session: Any) -> Any:
    """A session remembers the credentials that it found, but not that it found none, which takes seconds."""
    return session.get_credentials()


@cache
def _new_client(settings: tuple[tuple[str, str], ...]) -> Any:
    from botocore import UNSIGNED
    from botocore.config import Config

    given = dict(settings)
    config = Config(signature_version=UNSIGNED) if "aws_skip_signature" in given else None
    session = _start_session(_list_variables())
    return session.create_client("s3", given.get("aws_region"), endpoint_url=given.get("aws_endpoint"), config=config)
