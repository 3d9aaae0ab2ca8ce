"""One run of a command: its fields, its end, and what it leaves behind."""

import os
import signal
import subprocess
import sys
import time

import pytest

from pytest_labgates.repeats.runner.commands import Command, CommandError

# One child stays in the group, and one leaves its session as a daemon does.
LINGERS = "sleep 60 & echo $! > a; setsid sh -c 'echo $$ > b; exec sleep 60' & "
LINGERS += "until [ -s b ]; do sleep 0.01; done; "


def is_alive(path):
    try:
        os.kill(int(path.read_text()), 0)
    except ProcessLookupError:
        return False
    return True


def wait_until(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.01)


@pytest.mark.parametrize(
    "template",
    [
        "printf %s, x{v} > out",
        'printf %s, "x{v}" > out',
        "printf %s, 'x{v}' > out",
        ": \\' \"it's\" '\\' ${v}; printf %s, x{v} > out",
        ["sh", "-c", 'printf %s, "$@" > out', "sh", "x{v}"],
    ],
)
def test_a_fields_value_stays_one_argument_and_is_never_run(lab, template):
    value = "a b; $(touch ran) `touch ran` '\" * {v}"
    Command(template, lab, os.environ).run({"v": value}, 30)
    assert (lab / "out").read_text() == f"x{value},"
    assert not (lab / "ran").exists()


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("seq 1000; echo last words >&2; exit 3", "exit code 3. Its output ends: .* last words$"),
        ("kill -9 $$", "killed by signal 9"),
        (["./absent"], r"could not start \(No such file"),
        ("echo done", "wrote nothing to {output}. Its output ends: done"),
    ],
)
def test_a_run_without_a_result_says_how_it_ended(lab, template, cause):
    with pytest.raises(CommandError, match=cause):
        Command(template, lab, os.environ).run({}, 30, output=lab)


def test_a_run_that_ends_leaves_no_process(lab):
    Command(LINGERS + "true", lab, os.environ).run({}, 30)
    assert not any(map(is_alive, lab.iterdir()))


def test_a_run_that_hangs_is_stopped_and_leaves_no_process(lab):
    with pytest.raises(CommandError, match="was stopped after 2 s"):
        Command(LINGERS + "sleep 60", lab, os.environ).run({}, 2)
    assert not any(map(is_alive, lab.iterdir()))


def test_a_run_ends_when_its_gate_is_killed_with_its_group(lab):
    words = ["compare", "--run", "true", LINGERS + "echo $$ > c; exec sleep 60"]
    command = [sys.executable, "-m", "pytest_labgates.cli", *words]
    environment = os.environ | {"TMPDIR": str(lab.parent)}
    with subprocess.Popen(command, cwd=lab, env=environment, start_new_session=True) as gate:
        wait_until(lambda: (lab / "c").exists() and (lab / "c").read_text())
        os.killpg(gate.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, lab.iterdir())))


@pytest.mark.parametrize(
    "text", ["false | cat", "false; true", "false && true", "(false; :)", "sh -c 'kill -PIPE $$'"]
)
def test_a_step_that_fails_is_no_fast_run(lab, text):
    with pytest.raises(CommandError, match="exit code"):
        Command(text, lab, os.environ).run({}, 30)


@pytest.mark.parametrize("text", ["yes | head -1", "yes | head -1; :", "false || true # Fine."])
def test_a_writer_that_is_cut_short_or_a_handled_failure_is_no_failure(lab, text):
    assert Command(text, lab, os.environ).run({}, 30) > 0
