"""`foldline run` for programs that use an AWS client."""

import os

import anthropic
import boto3
import openai
import pytest
from botocore.exceptions import ClientError

from foldline.launcher import aws_clients, process
from foldline.launcher.runner import run_command
from tests.kit import DEFAULT_MODEL
from tests.kit.apis.bedrock.protocol import AWS_VARIABLES, has_valid_signature
from tests.support.fake_launch import SECRET, UNREACHABLE_URL, write_file


@pytest.fixture
def run_function(monkeypatch):
    """Return a function that calls its argument as the command of a run, with that command's environment."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

    def run_as_command(function):
        monkeypatch.setattr(process, "run_child", lambda command, environment: function(environment) or 0)
        run_command(["program"], None, None)

    return run_as_command


def get_gateway_url(environment, variable):
    assert environment[variable].startswith("http://127.0.0.1:")
    return environment[variable]


def send_with_boto3(environment, **credentials):
    url = get_gateway_url(environment, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
    client = boto3.Session(region_name="eu-west-1", **credentials).client("bedrock-runtime", endpoint_url=url)
    client.converse(modelId=DEFAULT_MODEL, messages=[{"role": "user", "content": [{"text": SECRET}]}])


def send_with_anthropic(client_class, base_url):
    client = client_class(base_url=base_url, aws_region="eu-west-1", max_retries=0)
    client.messages.create(model=DEFAULT_MODEL, max_tokens=9, messages=[{"role": "user", "content": SECRET}])


def test_aws_clients_are_masked_and_signed(provider, run_function):
    write_file(".env", "".join(f"{name}={value}\n" for name, value in AWS_VARIABLES.items()))
    write_file(
        "~/.aws/config",
        f"[profile team]\nendpoint_url = {UNREACHABLE_URL}\nservices = vpc\n"
        f"[services vpc]\nbedrock_runtime =\n  endpoint_url = {provider.url}\n",
    )
    client_classes = {
        "ANTHROPIC_BEDROCK_BASE_URL": anthropic.AnthropicBedrock,
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": anthropic.AnthropicBedrockMantle,
    }
    os.environ.update(dict.fromkeys(client_classes, provider.url), AWS_BEDROCK_BASE_URL=f"{provider.url}/v1")
    os.environ["AWS_PROFILE"] = "team"

    def send_requests(environment):
        send_with_boto3(environment)
        for variable, client_class in client_classes.items():
            send_with_anthropic(client_class, get_gateway_url(environment, variable))
        client = openai.BedrockOpenAI(base_url=get_gateway_url(environment, "AWS_BEDROCK_BASE_URL"))
        client.responses.create(model=DEFAULT_MODEL, input=SECRET)

    run_function(send_requests)
    assert len(provider.turns) == 4
    assert all(map(has_valid_signature, provider.turns))
    assert not [turn for turn in provider.turns if SECRET in turn.text]


def test_client_with_other_credentials_is_rejected(provider, run_function):
    os.environ.update(AWS_VARIABLES, AWS_ENDPOINT_URL=provider.url)
    with pytest.raises(ClientError, match="not that of the default credential chain"):
        run_function(lambda environment: send_with_boto3(environment, aws_access_key_id="a", aws_secret_access_key="b"))
    assert not provider.requests


def test_client_in_other_region_is_rejected(provider, run_function, monkeypatch):
    variable = "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"
    os.environ.update(AWS_VARIABLES | {variable: provider.url})
    monkeypatch.setattr(aws_clients, "find_host_region", lambda url: "us-east-1")
    with pytest.raises(anthropic.AuthenticationError, match="set AWS_REGION=eu-west-1"):
        run_function(
            lambda environment: send_with_anthropic(
                anthropic.AnthropicBedrockMantle, get_gateway_url(environment, variable)
            )
        )
    assert not provider.requests
