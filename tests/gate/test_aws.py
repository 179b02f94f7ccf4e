"""boto3 signs with stand-ins, and the gate signs again."""

import base64
import hashlib
import random
from urllib.parse import urljoin, urlsplit

import pytest
from botocore.auth import S3SigV4Auth, S3SigV4QueryAuth, SigV4Auth, SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from hypothesis import given
from hypothesis import strategies as st
from support.cells import run, value
from support.cloud_servers import AWS_ID, AWS_SECRET, files_with, s3_server
from support.model_server import cell
from support.web_server import Reply, trust

from agent_repl.gate.http_peer import Request
from agent_repl.gate.sigv4 import Signature, Signer
from agent_repl.keys import Key, Keys
from agent_repl.user import Nobody

CLIENT = """
import boto3, botocore, hashlib, io, os, random, requests
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
def _client(service="s3", url={url!r}, **options):
    options.setdefault("config", botocore.config.Config(retries=dict(total_max_attempts=1)))
    return boto3.Session().client(service, endpoint_url=url, region_name="us-east-1", **options)
_s3 = _client()
"""


@pytest.fixture(scope="module", params=["http", "https"])
def minio(request, tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3"), tls=request.param == "https") as server:
        yield server


@pytest.fixture
def bucket(request):
    return "b" + hashlib.sha256(request.node.name.encode()).hexdigest()[:12]


@pytest.fixture
def with_aws(start, monkeypatch, tmp_path):
    def start_with_aws(server, *others, secret=AWS_SECRET, hosts=None, **options):
        trust(monkeypatch, tmp_path)
        agent = start(*others, **options)
        hosts = [server.host] if hosts is None else hosts
        agent.session.keys.add("AWS_ACCESS_KEY_ID", AWS_ID, hosts)
        agent.session.keys.add("AWS_SECRET_ACCESS_KEY", secret, hosts)
        value(agent, CLIENT.format(url=server.url))
        return agent

    return start_with_aws


@pytest.mark.programs
def test_files_go_up_and_come_back_whole(with_aws, minio, bucket):
    agent = with_aws(minio)
    code = f"""
import gzip
_s3.create_bucket(Bucket="{bucket}")
files = {{
    "a b/ü+&=?%41.txt": b"odd name", "empty": b"", "medium": random.randbytes(3_000_000),
    "oauth/token": b'{{"access_token": "only-a-sample-1234"}}',
    "names": os.environ["AWS_SECRET_ACCESS_KEY"].encode(),
}}
for name, data in files.items():
    _s3.put_object(Bucket="{bucket}", Key=name, Body=data, Metadata={{"by": "two  spaces"}})
    got = _s3.get_object(Bucket="{bucket}", Key=name)
    assert (got["ContentLength"], got["Body"].read()) == (len(data), data), name
listed = _s3.list_objects_v2(Bucket="{bucket}", Prefix="a b/")["Contents"]
assert [entry["Key"] for entry in listed] == ["a b/ü+&=?%41.txt"]
part = _s3.get_object(Bucket="{bucket}", Key="medium", Range="bytes=5-99")["Body"].read()
assert part == files["medium"][5:100]
packed = gzip.compress(b"rows" * 999)
_s3.put_object(Bucket="{bucket}", Key="packed", Body=packed, ContentEncoding="gzip")
assert _s3.get_object(Bucket="{bucket}", Key="packed")["Body"].read() == packed
large, back = random.randbytes(20_000_000), io.BytesIO()
_s3.upload_fileobj(io.BytesIO(large), "{bucket}", "large")
_s3.download_fileobj("{bucket}", "large", back)
assert back.getvalue() == large
del large, back, files
_s3.head_object(Bucket="{bucket}", Key="large")["ETag"][-3:-1]"""
    result = run(agent, code)
    assert (result.error, result.value, result.notes, agent.questions) == (None, "'-3'", [], [])


@pytest.mark.programs
def test_a_wrong_secret_gets_the_servers_own_refusal(with_aws, minio):
    agent = with_aws(minio, secret=AWS_SECRET[::-1])
    value(agent, "_plain = botocore.config.Config(request_checksum_calculation='when_required')")
    for call in ("list_buckets()", "put_object(Bucket='any', Key='k', Body=bytes(30_000_000))"):
        result = run(agent, f"_client(config=_plain).{call}")
        assert "SignatureDoesNotMatch" in result.error
        assert (result.notes, agent.questions) == ([], [])


@pytest.mark.programs
def test_temporary_credentials_are_stand_ins_that_work(with_aws, minio, bucket):
    agent = with_aws(minio)
    code = f"""
given = _client("sts").assume_role(RoleArn="arn:x:ignored:by:minio:", RoleSessionName="me")
parts = [given["Credentials"][name] for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")]
names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_client(**dict(zip(names, parts))).create_bucket(Bucket="{bucket}")
[part.startswith("standin_") for part in parts]"""
    assert value(agent, code) == "[True, True, True]"

    keys = agent.session.keys
    (tokens,) = (key.tokens for key in keys.all() if key.tokens)
    for name, token in tokens:  # as if the user had been given them
        keys.add(f"AWS_{name[:-11]}", token, [minio.host], replace=True)
    assert bucket in value(agent, "_client().list_buckets()['Buckets']")


@pytest.mark.programs
def test_a_presigned_url_works_from_code_and_explains_itself(with_aws, minio, bucket):
    agent = with_aws(minio)
    code = f"""
_s3.create_bucket(Bucket="{bucket}")
_v4 = _client(config=botocore.config.Config(signature_version="s3v4"))
where = dict(Bucket="{bucket}", Key="a b")
requests.put(_v4.generate_presigned_url("put_object", where), b"sent").raise_for_status()
requests.get(_v4.generate_presigned_url("get_object", where)).text"""
    assert value(agent, code) == "'sent'"
    old = run(agent, "requests.get(_s3.generate_presigned_url('get_object', where)).status_code")
    assert (old.value, "signature_version='s3v4'" in old.notes[0]) == ("403", True)
    for client in ("_v4", "_s3"):
        shown = run(agent, f"print({client}.generate_presigned_url('get_object', where))")
        assert "keys hand AWS_SECRET_ACCESS_KEY" in shown.notes[0]


@pytest.mark.programs
def test_what_the_gate_cannot_sign_works_once_the_secret_is_handed(with_aws, minio, bucket):
    agent = with_aws(minio, answers=["yes", "yes"])
    code = f"""
form = _client(config=botocore.config.Config(signature_version="s3v4")).generate_presigned_post(
    "{bucket}", "k"
)
requests.post(form["url"], form["fields"], files=dict(file=b"0123456789")).status_code"""
    value(agent, f"_s3.create_bucket(Bucket='{bucket}')")
    assert "handed AWS_SECRET_ACCESS_KEY to code" in run(agent, code).notes[0]
    agent.session.keys.update("AWS_ACCESS_KEY_ID", in_code=True)  # the form's policy holds it
    assert value(agent, code) == "204"
    agent.session.keys.update("AWS_ACCESS_KEY_ID", in_code=False)
    part = f"_client().get_object(Bucket='{bucket}', Key='k', Range='bytes=2-3')['Body'].read()"
    assert value(agent, part) == "b'23'"


@pytest.mark.programs
def test_a_key_in_a_file_does_not_reach_code(with_aws, minio, bucket):
    import boto3
    from support.web_server import authority

    agent = with_aws(minio)
    with authority().cert_pem.tempfile() as pem:
        login = {"aws_access_key_id": AWS_ID, "aws_secret_access_key": AWS_SECRET}
        direct = boto3.client("s3", "us-east-1", endpoint_url=minio.url, verify=pem, **login)
        direct.create_bucket(Bucket=bucket)
        for name, size in ("small", 1), ("large", 2_000_000):
            direct.put_object(Bucket=bucket, Key=name, Body=b" " * size + AWS_SECRET.encode())
    small, large = (
        run(agent, f"_s3.get_object(Bucket='{bucket}', Key='{name}')['Body'].read()[1:9]")
        for name in ("small", "large")
    )
    assert (small.value, "was masked" in small.notes[0]) == ("b'standin_'", True)
    assert (large.status, "holds a key" in large.notes[0]) == ("error", True)


PASTES = {
    "variables": "export AWS_ACCESS_KEY_ID={id}\nexport AWS_SECRET_ACCESS_KEY={secret}",
    "file": "[default]\naws_access_key_id = {id}\naws_secret_access_key = {secret}",
    "prose": "My AWS access key is {id} and the secret is {secret}.",
}


@pytest.mark.programs
@pytest.mark.parametrize("paste", PASTES)
def test_pasted_keys_work_after_one_question(paste, start, minio, bucket, server, web, tmp_path):
    code = f"_s3.create_bucket(Bucket='{bucket}')['ResponseMetadata']['HTTPStatusCode']"
    server.add(cell(CLIENT.format(url=minio.url) + code), "Done.")
    agent = start(answers=["yes"], **server.options)
    list(agent.turn(PASTES[paste].format(id=AWS_ID, secret=AWS_SECRET) + "\nMake a bucket."))
    assert (server.requests[-1].last, len(agent.questions)) == ("200", 1)
    assert files_with(AWS_SECRET, tmp_path) == ["keys.json"]


@pytest.mark.parametrize(
    "paste",
    [
        *PASTES.values(),
        "Access key ID,Secret access key\n{id},{secret}",
        "use {id} / {secret} for the bucket (commit " + "9f3c" * 10 + ")",
        "Access key: {id}\nSecret access key: {secret}",
        "AWS Access Key ID [None]: {id}\nAWS Secret Access Key [None]: {secret}",
        "[s3]\naccess_key_id = {id}\nsecret_access_key = {secret}",
        '{{"AccessKeyId": "{id}", "SecretAccessKey": "{secret}"}}',
    ],
)
@pytest.mark.parametrize("is_temporary", [False, True])
def test_pasted_keys_get_the_names_that_boto3_reads(paste, is_temporary, home):
    expected = {"AWS_ACCESS_KEY_ID": AWS_ID, "AWS_SECRET_ACCESS_KEY": AWS_SECRET}
    if is_temporary:
        token = base64.b64encode(random.Random(0).randbytes(500)).decode()
        expected |= {"AWS_ACCESS_KEY_ID": f"ASIA{AWS_ID[4:]}", "AWS_SESSION_TOKEN": token}
        paste += f"\nand the session token: {token}"
    keys = Keys(home, Nobody())
    safe = keys.admit(paste.format(id=expected["AWS_ACCESS_KEY_ID"], secret=AWS_SECRET)).text
    assert {key.name: key.secret for key in keys.all()} == expected
    assert safe.count("standin_AWS_") == len(expected)


def signed_by_botocore(request, secret, service):
    """The signature that a server would expect of what it received."""
    names = request.headers["Authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    headers = {name: request.headers[name] for name in names}
    url = urljoin("https://host", request.path)
    again = AWSRequest(request.method, url, headers, request.body)
    again.context["timestamp"] = request.headers["X-Amz-Date"]
    auth = SigV4Auth(Credentials("", secret), service, "us-east-1")
    return auth.signature(auth.string_to_sign(again, auth.canonical_request(again)), again)


def test_other_services_are_signed_for_the_keys_own_host_only(with_aws, web, other):
    agent = with_aws(web, other)
    call = "_client('lambda', {!r}).invoke(FunctionName='arn:a:b', Payload=b'[1]')['StatusCode']"
    value(agent, call.format(web.url))
    result = run(agent, call.format(other.url))
    (own,), (foreign,) = web.requests, other.requests
    assert f"Credential={AWS_ID}/" in own.headers["Authorization"]
    assert own.headers["Authorization"].endswith(signed_by_botocore(own, AWS_SECRET, "lambda"))
    assert AWS_ID not in str(foreign)
    assert signed_by_botocore(foreign, AWS_SECRET, "lambda") not in str(foreign)
    assert f"it is only for {web.host}" in result.notes[0]


def test_an_upload_in_chunks_with_a_trailer_is_signed(with_aws, web):
    """MinIO does not check the signature of such an upload."""
    web.routes["/b/k"] = Reply(b"")
    value(with_aws(web), "_s3.put_object(Bucket='b', Key='k', Body=b'.' * 5_000_000)")
    (put,) = web.requests
    assert put.headers["X-Amz-Content-SHA256"] == "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
    assert put.headers["Authorization"].endswith(signed_by_botocore(put, AWS_SECRET, "s3"))
    assert (put.body.count(b"."), b"\r\n0\r\nx-amz-checksum-" in put.body) == (5_000_000, True)


def test_an_upload_that_signs_each_chunk_is_explained(with_aws, web):
    web.routes["/k"] = Reply("SignatureDoesNotMatch", 403)
    code = f"""
stated = {{"x-amz-content-sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"}}
put = botocore.awsrequest.AWSRequest("PUT", "{web.url}/k", stated)
botocore.auth.SigV4Auth(boto3.Session().get_credentials(), "s3", "us-east-1").add_auth(put)
requests.put(put.url, b"chunks", headers=dict(put.headers))"""
    assert "keys hand AWS_SECRET_ACCESS_KEY" in run(with_aws(web), code).notes[0]


def test_plain_http_carries_a_signature_but_never_the_secret(with_aws, web, proxy):
    agent = with_aws(web, hosts=["s3.test"])
    call = "_client('lambda', 'http://s3.test', {}).invoke(FunctionName='f')"
    value(agent, call.format(""))
    mixed_up = (
        "aws_access_key_id=(key := os.environ['AWS_SECRET_ACCESS_KEY']), aws_secret_access_key=key"
    )
    assert "plain HTTP" in run(agent, call.format(mixed_up)).notes[0]
    right, wrong = proxy.requests
    assert right.headers["Authorization"].endswith(signed_by_botocore(right, AWS_SECRET, "lambda"))
    assert AWS_SECRET not in str(wrong)


def test_each_new_host_of_aws_takes_one_question(with_aws, web, proxy):
    proxy.routes["/k"] = Reply(b"")
    agent = with_aws(web, hosts=[], answers=["yes", "yes"])
    for name in ("one", "two", "one"):
        value(agent, f"_client(url=None).head_object(Bucket='{name}', Key='k')")
    assert all(AWS_ID in request.headers["Authorization"] for request in proxy.requests)
    assert (len(proxy.requests), len(agent.questions)) == (3, 2)


def test_a_body_too_large_to_hash_costs_only_its_request(with_aws, web):
    agent = with_aws(web)
    call = "_client('lambda').invoke(FunctionName='f', Payload=bytes({}))['StatusCode']"
    assert "over 32 MB" in run(agent, call.format(34_000_000)).notes[0]
    assert (value(agent, call.format(5_000_000)), len(web.requests)) == ("200", 1)


def as_received(signed):
    prepared = signed.prepare()
    url = urlsplit(prepared.url)
    headers = [(name.encode(), text.encode()) for name, text in prepared.headers.items()]
    target = url.path + (f"?{url.query}" if url.query else "")
    return Request(b"POST", target.encode(), [(b"Host", b"host"), *headers], prepared.body or b"")


WORDS = st.text("ab /+%&=~é.:", max_size=8)


@given(
    st.sampled_from([SigV4Auth, S3SigV4Auth, SigV4QueryAuth, S3SigV4QueryAuth]),
    st.lists(st.sampled_from(["a", "", ".", "..", "%20", "%2F", "a:b", "~"]), max_size=4),
    st.dictionaries(WORDS.filter(bool), WORDS, max_size=3),
    st.text("ab ,", max_size=8).map(str.strip),
    st.binary(max_size=20),
)
def test_signing_again_gives_what_botocore_gives_with_the_real_keys(auth, path, query, note, body):
    key, service = Key("SECRET", AWS_SECRET), "s3" if "S3" in auth.__name__ else "sqs"
    body = b"" if "Query" in auth.__name__ else body

    def signed(*credentials):
        url = "https://host/" + "/".join(path)
        request = AWSRequest("POST", url, {"X-Amz-Meta-Note": note}, body, dict(query))
        auth(Credentials(*credentials), service, "eu-west-1").add_auth(request)
        return as_received(request)

    while True:
        request, expected = signed("id", key.stand_in, "token"), signed("ID", AWS_SECRET, "TOKEN")
        if Signature.of(request).time == Signature.of(expected).time:
            break
    signer = Signer.find(
        request, Signature.of(request), [(Key("OTHER", "other-key"), "other"), (key, key.stand_in)]
    )
    signer.sign(request, signer.key.secret, bytes.upper)
    assert (request.target, request.headers) == (expected.target, expected.headers)


@given(
    st.booleans(), st.integers(0, 2**32), st.lists(st.binary(max_size=3), min_size=1, max_size=4)
)
def test_a_damaged_signature_raises_nothing_and_is_not_signed_by_another_key(presigned, seed, junk):
    signed = AWSRequest("POST", "https://host/a?b=c", {"Date": "now"} if seed % 2 else {})
    auth = SigV4QueryAuth if presigned else SigV4Auth
    auth(Credentials("id", "another secret"), "s3", "eu-west-1").add_auth(signed)
    request, chance = as_received(signed), random.Random(seed)

    def damaged(text):
        at = chance.randrange(len(text) + 1)
        return text[:at] + chance.choice(junk) + text[at + chance.randrange(3) :]

    request.target = damaged(request.target)
    request.headers = [(name, damaged(text)) for name, text in request.headers]
    signature = Signature.of(request)
    assert not signature or not Signer.find(
        request, signature, [(Key("SECRET", AWS_SECRET), "stand-in")]
    )
