import json
import os
import subprocess
import sys

from tests.support import ROOT

EVERY = int(os.environ.get("PLUGSCOPE_TEST_KILL_EVERY", 11))  # 1 tries every point


def test_wherever_a_worker_is_killed_an_approved_call_runs_once_and_a_rejected_one_never(tmp_path, shared_store):
    command = [sys.executable, "-m", "tests.agent.sessions.killing", tmp_path, shared_store, "0", str(EVERY)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    stories, whole = [json.loads(line) for line in done.stdout.splitlines()], 0
    assert "Traceback" not in done.stderr, done.stderr
    for *log, (_, status, results) in stories:
        ran = [tuple(entry) for entry in log if entry[0] != "asked"]
        approved = {tuple(entry[1:]) for entry in log if entry[:2] == ["asked", "refund"]}
        doubtful = [tool for tool, content in results if "may have done" in content]
        assert len(ran) == len({*ran}) and {*ran} <= approved and "wipe" not in doubtful, (log, results)
        # One that does not run was killed between the commit that marks it begun and its first line.
        assert len(approved - {*ran}) <= doubtful.count("refund") <= len(approved), (log, results)
        assert status == ("completed" if log else "crashed"), (log, results)
        whole += len(ran) == 2
    assert whole > len(stories) / 2 > 20 / EVERY
