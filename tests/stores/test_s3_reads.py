"""obstore asks the same place, as the same user, as s3fs does; or it is not used."""

import json
import os
import re
from datetime import UTC, datetime, timedelta

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from s3fs import S3FileSystem
from torchvision import transforms

from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.datasets.stores import s3_reads
from feedhorn.datasets.stores.remote import Remote
from tests.stores.helpers import TO_TENSOR, assert_holds, plainly
from tests.stores.s3_server import KEY, SECRET
from tests.stores.test_every_source import as_it_is

NAMES = ["plain", "a b+c", "é%20", "q?x=1&y#z", "~@:,", "(*)'!$;[]^|\\"]


@pytest.fixture(autouse=True)
def fresh(s3, monkeypatch):
    """Whatever a test leaves out of its options, the environment names this machine's server and dummy keys."""
    for name in [name for name in os.environ if re.fullmatch("(?i)(https?|all)_proxy|AWS_PROFILE|AWS_.*TOKEN", name)]:
        monkeypatch.delenv(name)
    given = {"ENDPOINT_URL": s3.endpoint, "DEFAULT_REGION": "eu-west-2", "ACCESS_KEY_ID": "E", "SECRET_ACCESS_KEY": "e"}
    for name, value in given.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    for name in NAMES:
        s3.put(f"reads/{name}", name.encode())
        s3.backend.put_object_acl("bucket", f"reads/{name}", s3.public)
    S3FileSystem.clear_instance_cache()


def read_all(options):
    remote = Remote("s3://bucket/reads", options)
    assert [remote.read(name, len(name.encode())).decode() for name in NAMES] == NAMES


def by_obstore(s3):
    return [request for request in s3.requests if "object_store" in request.headers["User-Agent"]]


def assert_signed(request, key, secret, token, region):
    """Sign what arrived with botocore, which moto does not do."""
    names, signature = re.search("SignedHeaders=(.*), ?Signature=(.*)", request.headers["Authorization"]).groups()
    headers = {name: request.headers[name] for name in names.split(";")}
    again = AWSRequest("GET", request.host_url[:-1] + request.environ["RAW_URI"], headers)
    again.context["timestamp"] = headers["x-amz-date"]
    signer = S3SigV4Auth(Credentials(key, secret, token), "s3", region)
    assert signature == signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again)
    assert f"Credential={key}/" in request.headers["Authorization"]
    assert request.headers.get("x-amz-security-token") == token


def use_config(monkeypatch, path, text):
    path.write_text(f"[profile lab]\nregion = ap-south-1\n{text}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(path))


@pytest.mark.parametrize(
    ("options", "identity"),
    [
        ({}, ("E", "e", "ambient", "eu-west-2")),
        ({"key": "K", "secret": "s", "client_kwargs": {"region_name": "r"}}, ("K", "s", None, "r")),
        ({"key": "K", "secret": "s", "token": "t", "requester_pays": True}, ("K", "s", "t", "eu-west-2")),
        ({"client_kwargs": {"aws_access_key_id": "K", "aws_secret_access_key": "s"}}, ("K", "s", None, "eu-west-2")),
        ({"profile": "lab"}, ("P", "p", None, "eu-west-2")),
        ({"anon": True}, None),
    ],
)
def test_options_and_the_environment_keep_their_meaning(options, identity, s3, monkeypatch, tmp_path):
    use_config(monkeypatch, tmp_path / "config", "aws_access_key_id = P\naws_secret_access_key = p")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "ambient")
    read_all(options)
    assert len(by_obstore(s3)) == len(s3.requests) - 1 == len(NAMES) - 1
    for request in s3.requests:
        assert ("x-amz-request-payer" in request.headers) == ("requester_pays" in options)
        if identity:
            assert_signed(request, *identity)
        else:
            assert "Authorization" not in request.headers


def test_obstore_takes_nothing_from_the_environment(s3, monkeypatch):
    for name in ("ENDPOINT", "ENDPOINT_URL", "ENDPOINT_URL_S3"):
        monkeypatch.setenv(f"AWS_{name}", f"{s3.endpoint}/elsewhere")
    for name in ("SKIP_SIGNATURE", "REQUEST_PAYER", "REGION", "BUCKET", "TOKEN"):
        monkeypatch.setenv(f"AWS_{name}", "true")
    read_all(s3.options)
    assert len(by_obstore(s3)) == len(s3.requests) - 1 == len(NAMES) - 1
    for request in s3.requests:
        assert request.path.startswith("/bucket/reads/") and "x-amz-request-payer" not in request.headers
        assert_signed(request, KEY, SECRET, None, "us-east-1")


def test_a_bucket_in_another_region_is_followed(s3):
    s3.region = "sa-east-1"
    read_all({})
    assert len(by_obstore(s3)) == len(NAMES) - 1
    assert_signed(s3.requests[-1], "E", "e", None, "sa-east-1")


def test_credentials_that_expire_are_renewed(s3, monkeypatch, tmp_path):
    use_config(monkeypatch, tmp_path / "config", f"credential_process = cat {tmp_path / 'keys'}")
    soon = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
    for key in "AB":
        keys = {"AccessKeyId": key, "SecretAccessKey": key * 2, "SessionToken": key * 3, "Expiration": soon}
        (tmp_path / "keys").write_text(json.dumps({"Version": 1} | keys))
        s3.reset()
        read_all({"profile": "lab"})
        assert len(by_obstore(s3)) == len(NAMES) - 1
        for request in s3.requests:
            assert_signed(request, key, key * 2, key * 3, "eu-west-2")
        later = s3_reads.time.monotonic() + s3_reads.TRUSTED_FOR
        monkeypatch.setattr(s3_reads, "time", type("Clock", (), {"monotonic": lambda now=later: now}))


@pytest.mark.parametrize(
    "options",
    [
        {"client_kwargs": {"verify": False}},
        {"s3_additional_kwargs": {"ExpectedBucketOwner": "123456789012"}},
        {"config_kwargs": {"signature_version": "s3"}},
        {"config_kwargs": {"response_checksum_validation": "when_supported"}},
        "a proxy",
    ],
)
def test_what_is_not_understood_is_left_to_s3fs(options, s3, monkeypatch):
    if options == "a proxy":
        monkeypatch.setenv("http_proxy", s3.endpoint)
    read_all({} if options == "a proxy" else options)
    assert len(s3.requests) == len(NAMES) and not by_obstore(s3)


def test_keys_that_obstore_would_change_are_read_as_they_are(s3):
    names = ["plain", "a/b", "a//b", "a/b/", "a/./b", "a/\tb"]
    for name in names:
        s3.put(f"reads/{name}", name.encode().ljust(9))
    remote = Remote("s3://bucket/reads", s3.options)
    assert [remote.read(name, 9).decode().rstrip() for name in names] == names


def test_a_store_that_refuses_obstore_is_not_asked_twice_for_each_file(s3):
    s3.fault = lambda key, attempt: 403 if s3.requests[-1] in by_obstore(s3) else None
    read_all(s3.options)
    assert len(by_obstore(s3)) == 1


def test_workers_that_fork_after_obstore_has_run_still_read(s3, folder, photos):
    steps = transforms.Compose([as_it_is, *TO_TENSOR.transforms])
    arguments = plainly(storage_options=s3.options, train_transforms=steps, cache=None, num_workers=0)
    module = ImageFolderDataModule(s3.upload(folder, "forking"), **arguments)
    assert_holds(module.train_dataloader(), photos)
    assert by_obstore(s3)
    module.num_workers, module.timeout = 1, 20
    assert_holds(module.train_dataloader(), photos)
