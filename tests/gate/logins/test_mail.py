import pytest
from support import login_servers
from support.cells import run, value
from support.login_servers import PASSWORD

SMTP = {
    "plain": "m = smtplib.SMTP('127.0.0.1', {0.port}, 'me')",
    "starttls": "m = smtplib.SMTP('127.0.0.1', {0.port}, 'me'); m.starttls(context=checking)",
    "implicit": "m = smtplib.SMTP_SSL('127.0.0.1', {0.tls_port}, 'me', context=checking)",
    "unchecked": "m = smtplib.SMTP('127.0.0.1', {0.port}, 'me'); m.starttls()",
}
IMAP = {
    "plain": "m = imaplib.IMAP4('127.0.0.1', {0.port})",
    "starttls": "m = imaplib.IMAP4('127.0.0.1', {0.port}); m.starttls(checking)",
    "implicit": "m = imaplib.IMAP4_SSL('127.0.0.1', {0.tls_port}, ssl_context=checking)",
}


@pytest.fixture(scope="module")
def smtp():
    with login_servers.smtp() as running:
        yield running


@pytest.fixture(scope="module")
def imap():
    with login_servers.dovecot() as running:
        yield running


def attempt(agent, opening, server, code):
    imports = "import imaplib, smtplib, ssl; checking = ssl.create_default_context()"
    return run(agent, f"{imports}\n{opening.format(server)}\n{code}")


def test_smtplib_sends_a_mail_whose_body_keeps_its_stand_in(holding, smtp):
    agent = holding(smtp.host, smtp.tls_host)
    stand_in = agent.session.keys.get("DB_PASSWORD").stand_in
    for opening in SMTP.values():
        for method in ("plain", "login"):
            code = f"""
m.ehlo()
m.user, m.password = "app", PW
m.auth("{method}", m.auth_{method}, initial_response_ok={opening == SMTP["plain"]})
import base64
body = PW + "\\r\\nAUTH PLAIN " + base64.b64encode(b"\\0app\\0" + PW.encode()).decode() + "\\r\\n"
m.sendmail("a@shop.test", "b@shop.test", body)
m.quit()
body.encode()"""
            result = attempt(agent, opening, smtp, code)
            assert result.value == repr(smtp.mail[-1]), result.text()
            assert stand_in.encode() in smtp.mail.pop()


def test_a_refusal_that_quotes_the_log_in_gives_nothing_away(holding, smtp):
    agent = holding(smtp.host)
    for login, said in (("'nobody', PW", "No such log-in"), ("PW, 'x'", "withheld")):
        code = f"""
try:
    m.login({login})
except smtplib.SMTPAuthenticationError as error:
    print(error.smtp_code, error.smtp_error, {PASSWORD[:4].encode()} in error.smtp_error)"""
        text = attempt(agent, SMTP["starttls"], smtp, code).text()
        assert ("535" in text, said in text, "False" in text) == (True, True, True), text


def test_a_mail_server_that_cannot_be_verified_needs_the_users_word(holding, across_a_network):
    with login_servers.smtp(trusted=False) as smtp:
        agent = holding(smtp.host, smtp.tls_host, answers=["no", "yes"])
        for checked in ("starttls", "implicit"):
            refused = attempt(agent, SMTP[checked], smtp, "")
            assert (refused.status, "cannot be verified" in refused.text()) == ("error", True)
        login = "m.login('app', PW)[0]"
        assert attempt(agent, SMTP["unchecked"], smtp, login).status == "error"
        assert attempt(agent, SMTP["unchecked"], smtp, login).value == "235"
        assert attempt(agent, SMTP["implicit"], smtp, login).value == "235"
        assert len(agent.questions) == 2


@pytest.mark.programs
@pytest.mark.parametrize("opening", IMAP)
def test_imaplib_logs_in_by_each_method(holding, imap, opening):
    agent = holding(imap.host, imap.tls_host)
    for login in [
        "m.login('app', PW)",
        "m.login('other', 'its-own')",
        "m.login_cram_md5('app', PW)",
        "m.authenticate('PLAIN', lambda _: f'\\0app\\0{PW}')",
        "m.authenticate('LOGIN', lambda asked: PW if b'Pass' in asked else 'app')",
        "m.literal = PW.encode(); m._simple_command('LOGIN', 'app'); m.state = 'AUTH'",
    ]:
        code = f"""{login}
m.append("INBOX", None, None, f"a LOGIN app {{PW}}".encode())
count = m.select()[1][0]
m.fetch(count.decode(), "(BODY[])")[1][0][1].decode() == f"a LOGIN app {{PW}}\""""
        result = attempt(agent, IMAP[opening], imap, code)
        assert result.value == "True", result.text()


@pytest.mark.programs
def test_imap_refuses_a_wrong_password_and_offers_only_what_can_work(holding, imap):
    agent = holding(imap.host, secret='not "the" \\0ne')
    refused = attempt(agent, IMAP["starttls"], imap, "m.login('app', PW)")
    assert "[AUTHENTICATIONFAILED]" in refused.text()
    methods = value(agent, "[name for name in m.capabilities if name.startswith('AUTH=')]")
    assert methods == "['AUTH=PLAIN', 'AUTH=LOGIN', 'AUTH=CRAM-MD5']"
