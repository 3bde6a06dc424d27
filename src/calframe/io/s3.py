"""Object storage. pyarrow lists files and polars reads them, so both are given the same settings."""

import os
from functools import cache
from importlib.util import find_spec
from typing import Any

from calframe.messages.errors import CalframeError, first_line, missing_extra_error

PREFIX = "s3://"


def file_system() -> Any:
    return _connect(tuple(polars_options().items()))


def open_file(path: str) -> Any:
    return file_system().open_input_file(path.removeprefix(PREFIX))


def polars_options() -> dict[str, str]:
    """The credentials, region and endpoint, from the variables or else from an AWS profile."""
    variable = os.environ.get
    endpoint = variable("AWS_ENDPOINT_URL_S3") or variable("AWS_ENDPOINT_URL")
    found = {
        "aws_access_key_id": variable("AWS_ACCESS_KEY_ID"),
        "aws_secret_access_key": variable("AWS_SECRET_ACCESS_KEY"),
        "aws_session_token": variable("AWS_SESSION_TOKEN"),
        "aws_region": variable("AWS_REGION") or variable("AWS_DEFAULT_REGION"),
        "aws_endpoint_url": endpoint,
    }
    if not found["aws_access_key_id"]:
        found = _read_profile() | {name: value for name, value in found.items() if value}
    plain_http = (found.get("aws_endpoint_url") or "").startswith("http://")
    return {name: value for name, value in found.items() if value} | {"aws_allow_http": str(plain_http).lower()}


def _read_profile() -> dict[str, str | None]:
    if not find_spec("botocore"):
        if os.environ.get("AWS_PROFILE"):
            raise missing_extra_error("An AWS profile", "s3")
        return {}
    from botocore.exceptions import BotoCoreError

    try:
        session = _session(tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_"))))
        found = session.get_credentials()
        keys = found.get_frozen_credentials()[:3] if found else (None, None, None)
        settings = (*keys, session.get_config_variable("region"), session.get_scoped_config().get("endpoint_url"))
    except BotoCoreError as error:
        raise CalframeError(f"Cannot set up S3: {first_line(error)}. Check the AWS profile.") from error
    names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token", "aws_region", "aws_endpoint_url")
    return dict(zip(names, settings, strict=True))


@cache
def _session(variables: tuple[tuple[str, str], ...]) -> Any:
    """A botocore session. It reads the environment itself, so `variables` serves only as the cache's key."""
    from botocore.session import Session

    return Session()


@cache
def _connect(options: tuple[tuple[str, str], ...]) -> Any:
    from pyarrow import fs

    aws = dict(options)
    try:
        return fs.S3FileSystem(
            access_key=aws.get("aws_access_key_id"),
            secret_key=aws.get("aws_secret_access_key"),
            session_token=aws.get("aws_session_token"),
            endpoint_override=aws.get("aws_endpoint_url"),
            region=aws.get("aws_region"),
            connect_timeout=5,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=2),
        )
    except (OSError, ValueError) as error:
        raise CalframeError(f"Cannot set up S3: {first_line(error)}. Check the AWS_ variables.") from error
