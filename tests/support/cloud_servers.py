"""Servers that check a log-in as the real services do: MinIO for S3, and OAuth 2 by authlib."""

import json
import os
import secrets
import socket
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace

import flask
from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2.rfc6749 import grants
from authlib.oauth2.rfc7523 import JWTBearerGrant
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from joserfc.jwk import KeySet, RSAKey

from support.web_server import Reply, authority

AWS_ID = "AKIA" + "Q7XK2LMN9PR4ST6V"
AWS_SECRET = "wJ4lr/Utn9EMI+K7MD" + "ENG2bPxRfiCYz8Hq3Lm5Vd"
CLIENT_ID = "reports-app"
CLIENT_SECRET = "cs9fQ2mZ7xL4" + "vB8nK1cR5wT3yH6"
KEY_ID = "5f1c" * 10
ACCOUNT = "robot@reports.iam.gserviceaccount.com"


@contextmanager
def s3_server(folder, *, tls):
    """Give its `host` and `url`. It accepts `AWS_ID` and `AWS_SECRET`."""
    (certificates := folder / "certificates").mkdir(parents=True)
    if tls:
        issued = authority().issue_cert("127.0.0.1")
        issued.private_key_pem.write_to_path(certificates / "private.key")
        issued.cert_chain_pems[0].write_to_path(certificates / "public.crt")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    host = f"127.0.0.1:{address[1]}"
    settings = {"MINIO_ROOT_USER": AWS_ID, "MINIO_ROOT_PASSWORD": AWS_SECRET}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(folder)}
    process = subprocess.Popen(
        ["minio", "server", "-S", certificates, "--address", host, folder / "data"],
        env=settings | {"PATH": os.environ["PATH"]},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        while not _is_ready(address, tls):
            assert process.poll() is None, "MinIO did not start"
            time.sleep(0.1)
        yield SimpleNamespace(host=host, url=f"{'https' if tls else 'http'}://{host}")
    finally:
        process.kill()
        process.wait()


def _is_ready(address, tls):
    import http.client
    import ssl

    context = ssl.create_default_context(cadata=authority().cert_pem.bytes().decode())
    line = (
        http.client.HTTPSConnection(*address, context=context)
        if tls
        else http.client.HTTPConnection(*address)
    )
    try:
        line.request("GET", "/minio/health/cluster")
        return line.getresponse().status == 200
    except OSError:
        return False
    finally:
        line.close()


class OAuth:
    """An authorisation server at `/oauth/token` of a `WebServer`. A refresh token works once.

    `issued` has every token that it gave out, and `api` is a route that wants an access token.
    """

    def __init__(self, web):
        self.url = f"{web.url}/oauth/token"
        self.issued = []
        self.access_tokens = set()
        self.refresh_tokens = set()
        self._private_key = None
        self._app = flask.Flask("oauth")
        self._app.config["OAUTH2_REFRESH_TOKEN_GENERATOR"] = True
        server = AuthorizationServer(self._app, _Client.query, self._save)
        for grant in _grants(self):
            server.register_grant(grant)
        self._app.post("/oauth/token")(lambda: server.create_token_response())
        web.routes["/oauth/token"] = self.token_endpoint

    def token_endpoint(self, request):
        reply = self._app.test_client().post(
            self.url, data=request.body, headers=list(request.headers.items())
        )
        return Reply(reply.data, reply.status_code, {"Content-Type": reply.content_type})

    def api(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in self.access_tokens:
            return Reply({"error": "invalid_token"}, 401)
        return {"orders": 42, "you_sent": token}

    def new_refresh_token(self):
        self.refresh_tokens.add(token := "rt7" + secrets.token_hex(16))
        return token

    def service_account(self):
        """The text of a new account's key file."""
        self._private_key = rsa.generate_private_key(65537, 2048)
        pem = self._private_key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        fields = {
            "type": "service_account",
            "project_id": "reports",
            "private_key_id": KEY_ID,
            "private_key": pem.decode(),
            "client_email": ACCOUNT,
            "token_uri": self.url,
        }
        return json.dumps(fields, indent=2)

    def _save(self, token, _request):
        self.issued += [token[name] for name in token if name.endswith("_token")]
        self.access_tokens.add(token["access_token"])
        self.refresh_tokens.add(token.get("refresh_token"))


class _Client:
    """The one client that is registered. It is the service account too."""

    client_id = CLIENT_ID

    @classmethod
    def query(cls, name):
        return cls() if name in (CLIENT_ID, ACCOUNT) else None

    def get_client_id(self):
        return CLIENT_ID

    def check_client_secret(self, secret):
        return secret == CLIENT_SECRET

    def get_allowed_scope(self, scope):
        return scope or ""

    def check_endpoint_auth_method(self, method, _endpoint):
        return method != "none"

    def check_grant_type(self, _grant_type):
        return True


def _grants(oauth):
    methods = ["client_secret_basic", "client_secret_post"]

    class Credentials(grants.ClientCredentialsGrant):
        TOKEN_ENDPOINT_AUTH_METHODS = methods

    class Refresh(grants.RefreshTokenGrant):
        TOKEN_ENDPOINT_AUTH_METHODS = methods
        INCLUDE_NEW_REFRESH_TOKEN = True

        def authenticate_refresh_token(self, token):
            found = SimpleNamespace(token=token, check_client=bool, get_scope=lambda: "read")
            return found if token in oauth.refresh_tokens else None

        def authenticate_user(self, _credential):
            return "ann"

        def revoke_old_credential(self, credential):
            oauth.refresh_tokens.remove(credential.token)

    class Assertion(JWTBearerGrant):
        def resolve_issuer_client(self, issuer):
            return _Client.query(issuer)

        def resolve_client_jwks(self, _client):
            return KeySet([RSAKey.import_key(oauth._private_key.public_key(), {"kid": KEY_ID})])

        def get_audiences(self):
            return ["https://oauth2.googleapis.com/token", oauth.url]

    return Credentials, Refresh, Assertion


def files_with(secret, folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return [path.name for path in paths if secret.encode() in path.read_bytes()]
