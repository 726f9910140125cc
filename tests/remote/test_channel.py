"""Nothing waits in silence. The other end is a real process, or a real ssh, and only the limits are shortened."""

import contextlib
import socket
import sys

import pytest

from tests.support.client import REPOSITORY, new_key
from tpi.errors import TpiError, Unreachable
from tpi.formats import job_verbs
from tpi.formats.descriptor import Descriptor, Node
from tpi.remote import channel, keys, session, ssh, waiting
from tpi.remote.channel import Channel, NoAnswer, Peer

NODE = """
import os, signal, sys, time
from tpi.node import slurm
from tpi.node.rpc import mount_timeout, serving
from tpi.node.system import pulse
pulse.EVERY, pulse._OVERDUE = 0.01, 0
def handle(request, wire):
    {}
    wire.send(dict(asked=request))
serving.serve(mount_timeout.watched(handle), "")
"""
NEVER = 10**6


@pytest.fixture(autouse=True)
def limits(monkeypatch):
    """Sets limits. Any that a test does not name is never reached."""

    def shorten(**seconds):
        for name, value in seconds.items():
            monkeypatch.setattr(waiting if name == "SAY_AFTER" else channel, name, value)

    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    monkeypatch.setattr(waiting, "_said_at", {})
    monkeypatch.setattr(waiting, "is_for_a_passphrase", lambda: False)
    shorten(TICK=0.02, SAY_AFTER=0.1, BEGINS_WITHIN=NEVER, QUICK_WITHIN=NEVER, PULSE_WITHIN=NEVER)
    return shorten


def talk(command, request={}, abandon=lambda: None, **options):  # noqa: B006
    peer = Peer("the node", lambda status, errors: Unreachable(f"{status}: {errors}"), "Kick it.", abandon)
    return session.Conversation(Channel(command, peer, **options), request)


def node(statement):
    return [sys.executable, "-c", NODE.format(statement)]


@pytest.mark.parametrize("asked", [{}, {"more than a pipe holds": "x" * (1 << 20)}], ids=["reading", "writing"])
def test_a_login_that_hangs_is_named_and_given_up(limits, capsys, asked):
    limits(BEGINS_WITHIN=0.3)
    abandoned = []
    with (
        pytest.raises(NoAnswer, match=r"^No answer from the node for 0\.3 s\. Kick it\.$"),
        talk(["sleep", "600"], asked, lambda: abandoned.append(True)) as conversation,
    ):
        conversation.receive()
    assert capsys.readouterr() == ("", "Waiting for the node to answer...\n")
    assert abandoned


def test_what_a_shells_start_up_prints_is_no_answer(limits):
    limits(QUICK_WITHIN=0.3)
    with talk(["sh", "-c", "echo Welcome; exec sleep 600"], is_quick=True) as conversation, pytest.raises(NoAnswer):
        conversation.receive()


def test_a_quick_answer_is_not_commented_on(limits, capsys):
    limits(SAY_AFTER=NEVER)
    with talk(node("pass"), {"id": 1}) as conversation:
        assert conversation.receive() == ({"asked": {"id": 1}}, b"")
    assert capsys.readouterr().err == ""


def test_long_work_with_a_pulse_has_no_limit(limits, capsys):
    def once_it_has_a_pulse():
        if conversation._channel._has_pulse:
            limits(BEGINS_WITHIN=0.1)

    with talk(node("time.sleep(1)"), on_tick=once_it_has_a_pulse) as conversation:
        assert conversation.receive()[0] == {"asked": {}}
    assert "Waiting for the node, which is working on the request...\n" in capsys.readouterr().err


def test_a_look_that_is_stuck_is_given_up_despite_its_pulse(limits):
    limits(BEGINS_WITHIN=1)
    with talk(node("time.sleep(600)"), is_quick=True) as conversation, pytest.raises(NoAnswer):
        conversation.receive()


def test_slurm_is_named_when_it_is_what_holds_a_request_up(capsys):
    with talk(node("slurm.call('sleep', '1')")) as conversation:
        conversation.receive()
    assert capsys.readouterr().err.count("Waiting for Slurm's controller, on the node...\n") == 1


def test_a_node_that_freezes_in_the_middle_of_a_stream_is_given_up(limits, capsys):
    with talk(node("time.sleep(0.5); wire.send({}); os.kill(os.getpid(), signal.SIGSTOP)")) as conversation:
        conversation.receive()
        limits(PULSE_WITHIN=0.3)
        waiting._said_at.clear()
        capsys.readouterr()
        with pytest.raises(NoAnswer):
            conversation.receive()
    assert capsys.readouterr().err == "Waiting for the node to answer...\n"


def test_an_earlier_node_may_be_quiet_once_it_has_answered(limits):
    script = "printf 'tpi-node\\n{}\\n'; sleep 0.5; echo '{\"late\": 1}'"
    with talk(["sh", "-c", script]) as conversation:
        conversation.receive()
        limits(BEGINS_WITHIN=0.1, PULSE_WITHIN=0.1)
        assert conversation.receive()[0] == {"late": 1}


@pytest.mark.parametrize(("login", "is_waited_for"), [("true", True), ("exec sleep 600", False)])
def test_an_earlier_node_may_work_for_long_while_it_accepts_logins(black_hole, limits, login, is_waited_for):
    def command(_, remote, options):
        return ["sh", "-c", login if remote == "true" else "sleep 2; printf 'tpi-node\\n{\"freed\": 7}\\n'"]

    limits(BEGINS_WITHIN=0.2, QUICK_WITHIN=NEVER if is_waited_for else 0.02)
    (route := black_hole()).command = command
    with contextlib.nullcontext() if is_waited_for else pytest.raises(NoAnswer):
        assert session.ask(route, job_verbs.COLLECT, {}) == {"freed": 7}


def test_a_pulse_is_no_part_of_an_error():
    failing = node("os.write(2, b'it broke\\n'); time.sleep(0.2); os._exit(3)")
    with talk(failing) as conversation, pytest.raises(TpiError, match=r"^3: it broke$"):
        conversation.receive()


def test_an_earlier_client_gets_no_pulse():
    with contextlib.closing(Channel(node("time.sleep(0.2)"), Peer("", lambda _, errors: TpiError(errors)))) as raw:
        raw.writer.write(b"{}\n")
        raw.writer.flush()
        assert b"".join(raw.reader).endswith(b'{"asked": {}}\n')
        raw._stderr.seek(0)
        assert raw._stderr.read() == b""


@pytest.fixture
def black_hole(tmp_path, monkeypatch):
    """The way to a cluster whose login node accepts connections, and never says a word."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("TPI_SSH_KEY", str(tmp_path / "key"))
        login = Node("dev-0", "127.0.0.1", listener.getsockname()[1], new_key(tmp_path / "key"))
        yield lambda: ssh.Route(Descriptor("dev", "black-hole", "ssh", [login]), keys.Login("ada", keys.held()))


@pytest.mark.parametrize("way", ["request", "tpi ssh"])
def test_a_black_hole_is_named_and_tried_only_once(black_hole, monkeypatch, capsys, way):
    def attempt():
        tries.append(None)
        return session.ask(route, job_verbs.LIST, {}) if way == "request" else session.reach(route, "dev-0")

    monkeypatch.setattr(ssh, "_SETTINGS", ssh._SETTINGS.replace("ConnectTimeout 15", "ConnectTimeout 1"))
    route, tries = black_hole(), []
    with pytest.raises(NoAnswer, match=r"Cannot reach dev-0: .*timed out"):
        session.retrying(attempt)
    assert (len(tries), capsys.readouterr().err) == (1, "Waiting for dev-0 to answer...\n")


def test_a_shared_connection_that_hangs_is_not_used_again(black_hole, limits):
    limits(QUICK_WITHIN=0.3)
    route = black_hole()
    with socket.socket(socket.AF_UNIX) as master:
        master.bind(str(route.socket))
        master.listen()
        with pytest.raises(NoAnswer, match="No answer from dev-0"):
            session.ask(route, job_verbs.LIST, {})
        assert not route.is_shared()
