"""One private server for each socket, which outlives whoever started it and costs nothing idle."""

import os
import shutil
import signal
import socket
import stat
import subprocess
import time
from pathlib import Path

import pytest

import warmset
from support import scene
from support.scene import BIN, STRANGER, Process, ask
from support.server import end, pid_of, wait_until

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become a second user")


def warmsetd(*arguments, **options):
    command = [BIN / "warmsetd", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=30, **options)


def test_twenty_racing_clients_start_one_server(socket_path):
    with Process("race(20, lambda: say(scene.ask('list')['server']['pid']))") as racers:
        seen = [racers.hear() for _ in range(20)]
    assert seen == [str(pid_of(socket_path))] * 20
    wait_until(lambda: "listens" in scene.log_of(socket_path))
    assert scene.log_of(socket_path).count("listens") == 1


def test_the_server_keeps_nothing_of_its_starter(socket_path, tmp_path):
    with open(tmp_path / "inherited", "w") as file:
        done = warmsetd("--daemon", pass_fds=[file.fileno()], cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    pid = ask("list")["server"]["pid"]  # once it answers, it has closed the pipe it reported on
    assert os.getsid(pid) == pid
    assert os.readlink(f"/proc/{pid}/cwd") == "/"
    assert not [link for link in scene.descriptors(pid) if "inherited" in link or "pipe" in link]


def test_a_second_server_gives_way_to_the_first(socket_path):
    pid = ask("list")["server"]["pid"]
    assert warmsetd("--daemon").returncode == 0
    foreground = warmsetd()
    assert foreground.returncode == 1 and "warmset stop" in foreground.stderr
    assert pid_of(socket_path) == pid


def test_in_the_foreground_it_logs_to_stderr_and_ends_on_sigterm(socket_path):
    with subprocess.Popen([BIN / "warmsetd"], stderr=subprocess.PIPE, text=True) as server:
        assert f"listens on {socket_path}" in server.stderr.readline()
        assert pid_of(socket_path) == server.pid
        server.terminate()
        assert server.wait(30) == 0
    assert not os.path.exists(socket_path)


def test_the_command_line_explains_itself():
    assert warmsetd("--version").stdout == f"warmsetd {warmset.__version__}\n"
    assert "WARMSET_MEMORY" in warmsetd("--help").stdout
    wrong = warmsetd("--sock\x1b[2J")
    assert wrong.returncode == 2 and "--sock\\x1b[2J" in wrong.stderr


def test_a_server_that_cannot_start_says_why(socket_path, monkeypatch):
    monkeypatch.setenv("WARMSET_MEMORY", "plenty")
    with pytest.raises(warmset.ServerError, match=r'WARMSET_MEMORY is "plenty".*300G'):
        ask("list")


def test_a_file_in_the_sockets_place_is_left_alone(socket_path):
    Path(socket_path).write_text("notes")
    done = warmsetd("--daemon")
    assert done.returncode == 1 and "not a socket" in done.stderr
    assert Path(socket_path).read_text() == "notes"


def test_everything_beside_the_socket_is_private(socket_path):
    warmset.put("kept", {"id": [1]}).close()
    modes = {
        path.name: stat.S_IMODE(path.stat().st_mode) for path in Path(socket_path).parent.iterdir()
    }
    assert modes == {f"socket{suffix}": 0o600 for suffix in ("", ".lock", ".log", ".journal")}


@needs_root
def test_another_user_is_refused_even_by_an_open_socket(socket_path):
    warmset.put("private", {"id": [1]}).close()
    os.chmod(Path(socket_path).parent, 0o755)
    os.chmod(socket_path, 0o666)
    script = f"""
        import socket, warmset._dataset
        warmset.attach, warmset.AccessError
        os.setuid({STRANGER})
        try: warmset.attach("private")
        except warmset.AccessError: say("the client refuses")
        raw = socket.socket(socket.AF_UNIX)
        raw.connect(sys.argv[1])
        try: scene.Channel(raw.detach(), sys.argv[1]).request({{"op": "drop", "name": "private"}})
        except warmset.AccessError as error: say(error)
    """
    with Process(script, socket_path) as other:
        assert other.hear() == "the client refuses"
        assert f"belongs to user 0, and you are user {STRANGER}" in other.hear()
    assert scene.names() == ["private"]


@needs_root
def test_a_folder_of_another_user_is_refused(socket_path):
    os.chown(Path(socket_path).parent, STRANGER, STRANGER)
    done = warmsetd("--daemon")
    assert done.returncode == 1 and "WARMSET_SOCKET" in done.stderr
    assert os.listdir(Path(socket_path).parent) == []


@pytest.mark.parametrize("lost", ["socket", "lock", "folder"])
def test_a_deleted_socket_strands_nothing(socket_path, tmp_path, lost):
    paths = scene.write_shards(tmp_path)
    warmset.load(paths, name="kept").close()
    pid = pid_of(socket_path)
    if lost == "folder":
        shutil.rmtree(Path(socket_path).parent)
    else:
        os.unlink(socket_path + (".lock" if lost == "lock" else ""))
        assert warmsetd("--daemon").returncode == 0
    assert ask("load", paths=[paths])["warm"]
    assert pid_of(socket_path) == pid
    wait_until(lambda: os.path.exists(f"{socket_path}.journal"))


def test_an_empty_server_whose_socket_is_deleted_ends(socket_path):
    pid = ask("list")["server"]["pid"]
    os.unlink(socket_path)
    end(pid, 0)
    assert not os.path.exists(socket_path)


def test_a_stale_socket_is_replaced(socket_path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(socket_path)
    assert ask("list")["server"]["socket"] == socket_path


def test_stop_frees_what_sigterm_leaves_to_the_next_server(socket_path):
    with warmset.put("held", {"id": [1]}):
        end(pid_of(socket_path), signal.SIGTERM)
        assert scene.names() == ["held"]
        warmset.stop()
        assert pid_of(socket_path) is None and warmset.datasets() == []
        assert scene.names() == []


@pytest.mark.unsanitized
def test_an_idle_server_never_wakes(socket_path, tmp_path):
    warmset.load(scene.write_shards(tmp_path)).close()
    pid = ask("list")["server"]["pid"]

    def wakes():
        threads = os.listdir(f"/proc/{pid}/task")
        kinds = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
        return sum(scene.status(thread, kind) for thread in threads for kind in kinds)

    def sleeps_through_a_while():
        before = wakes()
        time.sleep(1.1)  # longer than any timer of an unattached server
        return wakes() == before

    wait_until(sleeps_through_a_while, timeout=10)


def test_the_log_is_bounded_and_escaped(socket_path):
    log = Path(f"{socket_path}.log")
    log.write_text("earlier\n" * (scene.MIB // 8 - 40))
    for index in range(5):
        warmset.put(f"\x1b[2J\n{index}", {"id": [1]}).close()
    wait_until(lambda: log.exists() and r'"\x1b[2J\x0a4"' in log.read_text())
    assert log.stat().st_size < 2000
    assert Path(f"{log}.old").stat().st_size <= scene.MIB
