"""Who may connect to the decision ports, how many, and for how long."""

import contextlib
import ctypes
import socket
import struct

import pytest

from tests.support.programs import LOOPBACK, wait_until
from tests.support.token_server import run_command
from tests.support.wire import flow, frame, ping

SO_ATTACH_FILTER = 26
QUESTIONS = {"Sentinel clients": frame(1, ping("default")), "HTTP decisions": b"GET / HTTP/1.1\r\n\r\n"}


def is_served(server, label, source=LOOPBACK):
    address = (LOOPBACK, server.port_of(label))
    with socket.create_connection(address, 30, (source, 0)) as client, contextlib.suppress(ConnectionError):
        client.sendall(QUESTIONS[label])
        return bool(client.recv(100))
    return False


def test_allow_from_lets_in_only_its_networks_and_names_a_stranger_once(start_server):
    server = start_server("--allow-from", "127.0.0.2", "--allow-from", "127.0.1.0/24", "--allow-from", "::1")
    for label in QUESTIONS:
        served = [is_served(server, label, source) for source in ("127.0.0.2", "127.0.1.9", "127.0.0.3")]
        assert served == [True, True, False]
    assert server.log.count("Refusing connections from 127.0.0.3") == 1


@pytest.mark.parametrize("network", ["10.0.0.0/33", "office"])
def test_a_bad_network_stops_the_start(network):
    result = run_command("serve", "--allow-from", network)
    assert result.returncode == 1
    assert network in result.stderr


def test_the_cap_covers_both_ports_and_a_place_that_is_freed_is_taken_again(start_server):
    server = start_server("--max-connections", 3)
    clients = [server.connect("default") for _ in range(3)]
    assert not any(is_served(server, label) for label in QUESTIONS)
    assert clients[0].ping("default").connections == 3
    assert server.log.count("raise --max-connections") == 1

    clients[2].close()
    wait_until(lambda: is_served(server, "Sentinel clients"))


def deafen(sock):
    """Have the kernel drop all that arrives for our socket, as if this host had lost power."""
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))  # BPF: return 0.
    sock.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(drop_all)))


def test_a_dead_client_is_counted_out_and_a_silent_one_is_not(start_server):
    server = start_server()
    dead, dead_while_busy, silent, watcher = (server.connect("default") for _ in range(4))
    deafen(dead.socket)
    deafen(dead_while_busy.socket)
    dead_while_busy.send([flow(1)])  # The reply goes unacknowledged, and so keepalive does not run.
    assert watcher.ping("default").connections == 4

    wait_until(lambda: watcher.ping("default").connections == 2, 90, what="keepalive to fail", interval=0.5)
    assert silent.ping("default").connections == 2
