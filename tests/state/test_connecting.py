"""The forms of `state.redis.uri`, and the password in it."""

import subprocess
import sys
import traceback
from urllib.parse import quote

import pytest
import trustme

from llmrix_core import ConfigurationError, Router, StateUnavailableError
from tests.configs import config, integration
from tests.redis_server import RedisServer, free_ports

PASSWORD = "hunter2/@#"


@pytest.fixture
def connect(make_router, upstream):
    return lambda uri: make_router(
        {"a": integration(upstream)}, state={"mode": "redis", "redis": {"uri": uri}}
    )


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A server with a password, and TLS on a second port."""
    folder, authority, (port,) = tmp_path_factory.mktemp("tls"), trustme.CA(), free_ports(1)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    pem = folder / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tls = "--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem
    with RedisServer(*tls, "--tls-auth-clients", "no", password=PASSWORD) as server:
        server.tls_port, server.ca_file = port, folder / "ca.pem"
        yield server


def everything_in(error):
    assert error.__context__ is None or "hunter2" not in everything_in(error.__context__)
    return repr(error) + "".join(traceback.format_exception_only(error))


@pytest.mark.parametrize(
    "form",
    [
        " redis://:{password}@127.0.0.1:{server.port}/3\n",
        "rediss://default:{password}@127.0.0.1:{server.tls_port}/3?ssl_ca_certs={server.ca_file}",
        "unix://:{password}@{server.socket_path}?db=3",
    ],
    ids=["tcp", "tls", "unix"],
)
def test_each_scheme_reaches_its_database(connect, guarded, form):
    guarded.client.flushall()
    router = connect(form.format(password=quote(PASSWORD, safe=""), server=guarded))
    assert router.chat("Hi").text == "OK"
    assert list(guarded.client.info("keyspace")) == ["db3"]
    assert "hunter2" not in repr(router.config)


def test_an_unknown_certificate_is_refused(connect, guarded):
    with pytest.raises(StateUnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        connect(f"rediss://127.0.0.1:{guarded.tls_port}").chat("Hi")


def test_a_wrong_password_is_reported_but_not_shown(connect, guarded, caplog):
    caplog.set_level("DEBUG")
    with pytest.raises(StateUnavailableError, match="invalid username-password") as refused:
        connect(f"redis://:hunter2@127.0.0.1:{guarded.port}").chat("Hi")
    assert "hunter2" not in everything_in(refused.value) + caplog.text


def test_a_server_that_repeats_the_password_is_not_quoted(connect):
    with (
        RedisServer("--rename-command", "AUTH", "") as server,
        pytest.raises(StateUnavailableError, match="unknown command") as refused,
    ):
        connect(f"redis://:hunter2@127.0.0.1:{server.port}").chat("Hi")
    assert "hunter2" not in everything_in(refused.value)


@pytest.mark.parametrize(
    "uri",
    [
        "hunter2@127.0.0.1:6379",
        "http://:hunter2@127.0.0.1",
        "redis://:hunter2@",
        "redis://:hunter2@127.0.0.1:99999",
        "redis://:hunter2@127.0.0.1/main",
        "redis://:hunter2@a..b",
        "redis://user:hunter2/x@127.0.0.1",
        "redis://hunter2:12?x@127.0.0.1",
        "redis://hunter2:12#x@127.0.0.1",
        "redis://:[hunter2]@127.0.0.1",
        "redis://127.0.0.1?hunter2=1",
        "redis://127.0.0.1?retry_on_timeout=true",
        "rediss://:hunter2@127.0.0.1?ssl_ca_certs=missing.pem",
        "rediss://:hunter2@127.0.0.1?ssl_cert_reqs=maybe",
        "unix://:hunter2@redis.sock",
    ],
)
def test_a_bad_uri_is_refused_at_start_up(upstream, uri):
    state = {"mode": "redis", "redis": {"uri": uri}}
    with pytest.raises(ConfigurationError, match=r"state\.redis\.uri") as refused:
        Router.from_dict(config({"a": integration(upstream)}, state=state))
    assert "hunter2" not in everything_in(refused.value)


def test_only_redis_mode_needs_the_extra(upstream):
    local = config({"a": integration(upstream)})
    shared = local | {"state": {"mode": "redis", "redis": {"uri": "redis://127.0.0.1:1"}}}
    program = (
        "import sys; sys.modules['redis'] = None; from llmrix_core import Router\n"
        f"print(Router.from_dict({local}).chat('Hi').text); Router.from_dict({shared})"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "OK\n"
    assert "Install LLMRix's 'redis' extra" in result.stderr.splitlines()[-1]
