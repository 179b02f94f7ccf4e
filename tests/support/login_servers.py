"""Real database and mail servers on loopback, each with the user `app` and a known password."""

import os
import pwd
import shutil
import signal
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from glob import glob
from pathlib import Path

import trustme

from support.web_server import authority, server_context

# It holds what URLs, SQL, IMAP and SASL each treat specially.
PASSWORD = "k7Qz" + 'p@/#:"\\, é' + "x9Lm2Vw"
ACCOUNT = pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())
AS_ACCOUNT = (
    {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": []}
    if os.getuid() == 0
    else {}
)


@dataclass
class Running:
    """A server. `tls_port` is where it expects TLS at once, and `mail` what was sent to it."""

    port: int
    tls_port: int = 0
    mail: list = field(default_factory=list)

    @property
    def host(self):
        return f"127.0.0.1:{self.port}"

    @property
    def tls_host(self):
        return f"127.0.0.1:{self.tls_port}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(name):
    folders = [os.environ["PATH"], "/usr/sbin", *glob("/usr/lib/postgresql/*/bin")]
    found = shutil.which(name, path=os.pathsep.join(folders))
    assert found, f"{name} is not installed: see .ci/debian-packages"
    return found


@contextmanager
def _folder(*, trusted=True):
    """With a certificate. Servers refuse to run as root, and others cannot enter `tmp_path`."""
    with tempfile.TemporaryDirectory(prefix="server-") as name:
        folder = Path(name)
        issuer = authority() if trusted else trustme.CA()
        issued = issuer.issue_cert("127.0.0.1", "localhost")
        issued.private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
        (folder / "tls.pem").chmod(0o600)
        folder.chmod(0o755)
        for path in (folder, folder / "tls.pem"):
            os.chown(path, ACCOUNT.pw_uid, ACCOUNT.pw_gid)
        yield folder


def _run(folder, *command, text=None):
    done = subprocess.run(
        command, cwd=folder, input=text, text=True, capture_output=True, **AS_ACCOUNT
    )
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def _serving(folder, ready, *command, stop=signal.SIGTERM, account=AS_ACCOUNT):
    """`ready` is what the server's log says once it takes connections."""
    log = folder / "log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, **account)
    try:
        while ready not in log.read_text():
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        yield
    finally:
        process.send_signal(stop)
        process.wait()


@contextmanager
def postgres(*, trusted=True):
    """More users: `old` (MD5), `clear` (no challenge), `free`, `card` (a certificate), `other`."""
    with _folder(trusted=trusted) as folder:
        data, port = folder / "data", free_port()
        _run(folder, program("initdb"), "-N", "-Uroot", "-EUTF8", "--locale=C", data)
        (data / "pg_hba.conf").write_text(
            "host all old 127.0.0.1/32 md5\nhost all clear 127.0.0.1/32 password\n"
            "hostssl all card 127.0.0.1/32 cert\n"
            "host all free 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )
        setup = f"""
            create user app superuser password '{PASSWORD}'
            create user clear password '{PASSWORD}'
            create user other password 'its-own'
            create user free
            set password_encryption = md5
            create user old password '{PASSWORD}'
            create database shop
        """
        _run(folder, program("postgres"), "--single", "-F", "-D", data, "postgres", text=setup)
        with _serving(
            folder,
            "ready to accept",
            *(program("postgres"), "-D", data, "-F", "-h127.0.0.1", f"-p{port}", "-k", ""),
            *("--ssl=on", f"--ssl_cert_file={folder}/tls.pem", f"--ssl_key_file={folder}/tls.pem"),
            f"--ssl_ca_file={folder}/tls.pem",
            stop=signal.SIGQUIT,
        ):
            yield Running(port)


@contextmanager
def mysql(mysqld=None, *, trusted=True):
    """MariaDB, or the MySQL whose program is given. Also has the users `other` and `rare`."""
    with _folder(trusted=trusted) as folder:
        port, quoted = free_port(), PASSWORD.replace("\\", "\\\\")
        options = ["--no-defaults", f"--datadir={folder}/data", "--innodb-buffer-pool-size=16M"]
        if mysqld:
            _run(folder, mysqld, *options, "--initialize-insecure")
            options.append("--mysqlx=OFF")
            rare = f"identified with sha256_password by '{quoted}'"
        else:
            _run(folder, program("mariadb-install-db"), *options, "--skip-test-db")
            options.append("--plugin-load-add=auth_ed25519")
            rare = f"identified via ed25519 using password('{quoted}')"
        (folder / "setup.sql").write_text(
            f"set names utf8mb4;\ncreate database shop;\ncreate user rare {rare};\n"
            f"create user app identified by '{quoted}';\ngrant all on *.* to app;\n"
            "create user other identified by 'its-own';\ngrant all on shop.* to other;\n"
        )
        with _serving(
            folder,
            "ready for connections",
            *(mysqld or program("mariadbd"), *options, f"--init-file={folder}/setup.sql"),
            *("--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"),
            *(f"--ssl-cert={folder}/tls.pem", f"--ssl-key={folder}/tls.pem", "--skip-name-resolve"),
            stop=signal.SIGKILL,
        ):
            yield Running(port)


@contextmanager
def redis(*options, password=PASSWORD, trusted=True):
    """The default user has the password too."""
    with _folder(trusted=trusted) as folder:
        server = Running(free_port(), free_port())
        with _serving(
            folder,
            "Ready to accept",
            *(program("redis-server"), "--bind", "127.0.0.1", "--port", str(server.port)),
            *("--tls-port", str(server.tls_port), "--tls-auth-clients", "no", "--save", ""),
            *("--tls-cert-file", "tls.pem", "--tls-key-file", "tls.pem", "--requirepass", password),
            *("--user", "app", "on", f">{password}".replace(" ", "_"), "~*", "+@all", *options),
        ):
            yield server


@contextmanager
def dovecot():
    with _folder() as folder:
        server, user = Running(free_port(), free_port()), ACCOUNT.pw_name
        (folder / "users").write_text(
            f"app:{{PLAIN.HEX}}{PASSWORD.encode().hex()}\nother:{{PLAIN}}its-own\n"
        )
        (folder / "dovecot.conf").write_text(f"""
            base_dir = {folder}/run
            state_dir = {folder}/state
            log_path = {folder}/events
            info_log_path = /dev/stderr
            protocols = imap
            listen = 127.0.0.1
            default_internal_user = {user}
            default_login_user = {user}
            default_internal_group = {Path(folder).group()}
            first_valid_uid = 1
            mail_location = maildir:{folder}/mail/%u
            ssl_cert = <{folder}/tls.pem
            ssl_key = <{folder}/tls.pem
            auth_mechanisms = plain login cram-md5 scram-sha-256
            auth_failure_delay = 0
            passdb {{
                driver = passwd-file
                args = {folder}/users
            }}
            userdb {{
                driver = static
                args = uid={ACCOUNT.pw_uid} gid={ACCOUNT.pw_gid}
            }}
            service anvil {{
                chroot =
                unix_listener anvil-auth-penalty {{
                    mode = 0
                }}
            }}
            service imap-login {{
                chroot =
                inet_listener imap {{
                    port = {server.port}
                }}
                inet_listener imaps {{
                    port = {server.tls_port}
                }}
            }}
        """)
        (folder / "log").touch()
        os.chown(folder / "log", ACCOUNT.pw_uid, ACCOUNT.pw_gid)  # it opens /dev/stderr anew
        with _serving(folder, "starting up", program("dovecot"), "-F", "-c", "dovecot.conf"):
            yield server


@contextmanager
def smtp(*, trusted=True):
    """aiosmtpd, in this process. Like some real servers, it quotes a log-in that it refuses."""
    from aiosmtpd.controller import Controller
    from aiosmtpd.smtp import AuthResult

    server = Running(free_port(), free_port())

    class Handler:
        async def handle_DATA(self, _server, _session, envelope):
            server.mail.append(envelope.content)
            return "250 OK"

    def check(_server, _session, _envelope, _mechanism, given):
        if tuple(given) in [(b"app", PASSWORD.encode()), (b"other", b"its-own")]:
            return AuthResult(success=True)
        return AuthResult(success=False, handled=False, message=f"535 No such log-in: {given[:]}")

    context = server_context()
    if not trusted:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    options = {"hostname": "127.0.0.1", "server_hostname": "mail", "authenticator": check}
    options["auth_require_tls"] = False
    controllers = [
        Controller(Handler(), port=server.port, tls_context=context, **options),
        Controller(Handler(), port=server.tls_port, ssl_context=context, **options),
    ]
    for controller in controllers:
        controller.start()
    try:
        yield server
    finally:
        for controller in controllers:
            controller.stop()
