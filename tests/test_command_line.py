"""The examples, and `status`, `list` and `call`, each in a process of its own."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, cli, write

REVIEW = ROOT / "examples/review"


def example(name):
    return subprocess.run([sys.executable, ROOT / "examples" / name], capture_output=True, text=True, check=True).stdout


def test_the_review_example_analyses_the_file_is_guarded_and_cleans_up(tmp_path):
    project = shutil.copytree(REVIEW, tmp_path / "review")
    write(project / "calc.py", "def extend(items={}):\n    return items\n")
    done = cli("run", "-C", project, "--trust", "Review calc.py")
    assert done.returncode == 0, done.stderr
    assert "calc.py:1: every call of extend shares one mutable default" in done.stdout
    assert "CALC_TOKEN" not in done.stdout
    for said in ("[replay]", "read blocked", "closed the notebook, which held 1 fault"):
        assert said in done.stderr


def test_the_rollback_example_goes_on_counting():
    lines = example("rollback.py").splitlines()
    assert lines[2].startswith("RolledBack: example.counter: example.tickets failed in setup")
    assert lines[:2] == ["version 1 has counted to 1", "version 2 cleaned up"]
    assert lines[-2:] == ["version 1 has counted to 2", "version 1 cleaned up"]


def test_the_site_generator_example_renders_and_refuses():
    assert example("site_generator.py").splitlines() == [
        "<p>Fish &amp; chips</p><footer>Reviewed</footer>",
        "Refused: draft.txt is a draft",
    ]


def test_status_reports_a_broken_plugin_on_stderr_and_fails(tmp_path):
    project = shutil.copytree(REVIEW, tmp_path / "review")
    write(project / ".plugscope/plugins/bad.py", "print('noise')\nraise ValueError('\\x1b[2Jno')")
    done = cli("status", "-C", project, "--trust", "--json")
    status = json.loads(done.stdout)
    external = {p["id"]: (p["source"], p["state"]) for p in status["plugins"] if p["origin"] == "external"}
    assert external == {
        "bad": (".plugscope/plugins/bad.py", "failed"),
        "example.guard": (".plugscope/plugins/guard.py", "active"),
        "example.review": (".plugscope/plugins/review.py", "active"),
    }
    assert (done.returncode, status["problems"]) == (1, [])
    assert done.stderr.count(r"bad.py:2  ValueError: \x1b[2Jno") == 1


def test_status_of_an_untrusted_project_lists_what_was_held_back():
    done = cli("status", "-C", REVIEW)
    assert done.returncode == 0
    assert [line.split()[:2] for line in done.stdout.splitlines()[1:3]] == [
        ["guard", "held_back"],
        ["review", "held_back"],
    ]


@pytest.mark.parametrize(("kind", "id"), [("agents", "reviewer"), ("tools", "review_faults")])
def test_list_gives_records_with_ids(kind, id):
    assert id in [record["id"] for record in json.loads(cli("list", kind, "-C", REVIEW, "--trust", "--json").stdout)]


def test_call_prints_a_result_or_fails_with_the_reason():
    done = cli("call", "-C", REVIEW, "--trust", "--json", "review_faults", '{"path": "calc.py"}')
    assert [fault["line"] for fault in json.loads(done.stdout)["output"]] == [6, 9, 18]
    done = cli("call", "-C", REVIEW, "--trust", "read", '{"path": ".env"}')
    assert (done.returncode, done.stdout) == (1, "")
    assert "blocked: The guard" in done.stderr


def test_a_directory_that_does_not_exist_is_named_without_a_traceback(tmp_path):
    done = cli("status", "-C", tmp_path / "nowhere")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "nowhere" in done.stderr


def test_a_reader_that_has_gone_ends_a_command_quietly(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "plugscope", "explain", "agent", "build", "-C", tmp_path]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
