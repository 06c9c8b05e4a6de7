import json
import os
import subprocess
import sys

from tests.support import ROOT

EVERY = int(os.environ.get("PLUGSCOPE_TEST_KILL_EVERY", 5))  # 1 tries every point


def test_wherever_a_worker_is_killed_an_approved_call_runs_once_and_a_rejected_one_never(tmp_path, shared_store):
    command = [sys.executable, "-m", "tests.agent.sessions.killing", tmp_path, shared_store, "0", str(EVERY)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    stories, whole = [json.loads(line) for line in done.stdout.splitlines()], 0
    assert "Traceback" not in done.stderr, done.stderr
    for *log, (_, status, results) in stories:
        ran = [entry for entry in log if entry != ["asked"]]
        doubtful = [tool for tool, content in results if "may have done" in content]
        assert sorted(ran) in ([], [["refund", 1]], [["refund", 2]], [["refund", 1], ["refund", 2]]), log
        if ["asked"] not in log:  # it died before any question was stored
            assert (status, ran, "refund" in doubtful) == ("crashed", [], False), results
            continue
        assert status == "completed" and "wipe" not in doubtful, results
        # One that does not run was killed between the commit that marks it begun and its first line.
        assert len(ran) + len(doubtful) >= 2, (log, results)
        whole += len(ran) == 2
    assert whole > len(stories) / 2 > 20 / EVERY
