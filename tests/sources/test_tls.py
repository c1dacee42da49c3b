import ssl
import subprocess

import pytest

from tests.sources.contract import url_of
from tests.sources.following import document, source_threads
from tests.sources.stand_ins import Consul
from tests.support.programs import LOOPBACK, free_port, require, wait_until


@pytest.fixture
def certificate(tmp_path):
    """A self-signed certificate and its key, in one file."""
    path = tmp_path / "server.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt group:P-256 -subj /CN=test"
    request += f" -addext subjectAltName=IP:{LOOPBACK}"
    made = subprocess.run(
        [require("openssl"), *request.split(), "-keyout", "-"], capture_output=True, check=True
    )
    path.write_bytes(made.stdout)
    return path


def test_https_needs_a_trusted_certificate(follow, certificate, monkeypatch):
    home = Consul()
    home.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    home.tls.load_cert_chain(certificate)
    with home:
        home.put(document(orders=1))
        following = follow(url_of(home).replace("consul:", "consul+https:"))
        following.wait_for_error("CERTIFICATE_VERIFY_FAILED")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        following.wait_for(orders=1)
        following.feed.close()
        wait_until(lambda: not source_threads(), 20, what="the watch to end")


def test_rediss_needs_a_trusted_certificate(follow, certificate, start_redis):
    port = free_port()
    files = ("--tls-cert-file", certificate, "--tls-key-file", certificate)
    server = start_redis("--tls-port", port, "--tls-auth-clients", "no", *files)
    server.client().set("rules", document(orders=1))
    url = f"rediss://{LOOPBACK}:{port}?key=rules"
    follow(url).wait_for_error("CERTIFICATE_VERIFY_FAILED")
    follow(f"{url}&sslCaCerts={certificate}").wait_for(orders=1)
