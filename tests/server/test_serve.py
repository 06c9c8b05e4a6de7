"""`plugscope serve`, in a process of its own."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2

from tests.postgres import run_sql
from tests.support import cli, write


def test_it_serves_only_the_named_projects_to_the_token_and_drains_on_sigterm(tmp_path):
    line = "until [ -e go ]; do sleep 0.02; done; echo ran ${PLUGSCOPE_STORE:-clean}"
    shell = {
        "tool": "shell",
        "input": {"command": line},
    }
    write(tmp_path / "one/script.json", [{"tool_calls": [shell]}, {"text": "{results}"}])
    (tmp_path / "two").mkdir()
    command = [sys.executable, "-m", "plugscope", "serve", "one", "two", "--port=0", "--grant=model:script/script.json"]
    environment = {**os.environ, "PLUGSCOPE_STORE": "store.db"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with ThreadPoolExecutor() as threads, subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes) as process:
        try:
            url, token = process.stdout.readline().strip(), process.stderr.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            with httpx2.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as client:
                assert client.post("/session/list", json={}, headers={"Authorization": "Bearer x"}).status_code == 401
                id = client.post("/session/create", json={"model": "script/script.json"}).json()["id"]
                assert client.post("/session/list?project=two", json={}).json() == []
                assert client.post("/session/list", params={"project": str(tmp_path)}, json={}).status_code == 403

                with client.stream("GET", "/events", timeout=30) as stream:
                    reply = threads.submit(client.post, "/session/prompt", json={"id": id, "text": "Go"}, timeout=30)
                    events = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
                    question = next(event["question"] for event in events if event["type"] == "permission.asked")
                    client.post("/permission/reply", json={"id": question["id"], "answer": "once"})
                    call = next(each for each in events if each["type"] in ("turn.resumed", "permission.answered"))
                    assert call["location"] == {"workspace": None, "name": None}
                    assert any(
                        client.post("/session/turns", json={"id": id}).json()[0]["status"] == "running"
                        for _ in range(2000)
                    )
                    client.post("/session/send", json={"id": id, "text": "Queued"})
                    assert client.get("/inspect").status_code == 200
                    process.send_signal(signal.SIGTERM)
                    assert any(client.get("/health/ready").status_code == 503 for _ in range(2000))
                    assert client.post("/tool/call", json={"tool": "-"}).status_code == 503
                    (tmp_path / "one/go").touch()
                    assert reply.result().json()["text"].strip() == "ran clean"
                    assert [*events][-1]["type"] == "turn.ended"
            assert (process.wait(30), process.stderr.read()) == (0, "")
            turns = run_sql(tmp_path / "store.db", "SELECT record FROM plugscope_turns ORDER BY number")
            assert [json.loads(record)["status"] for (record,) in turns] == ["completed", "queued"]
        finally:
            process.kill()


def test_a_second_signal_ends_the_drain_and_the_stop_is_still_orderly(tmp_path):
    command = [sys.executable, "-m", "plugscope", "serve", tmp_path, "--port=0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    options = {"headers": {"Authorization": "Bearer mine"}, "trust_env": False, "timeout": 15}
    environment = {**os.environ, "PLUGSCOPE_TOKEN": "mine"}
    with ThreadPoolExecutor() as threads, subprocess.Popen(command, env=environment, **pipes) as process:
        try:
            client = httpx2.Client(base_url=process.stdout.readline().strip(), **options)
            with client, client.stream("GET", "/events") as stream:
                call = threads.submit(client.post, "/tool/call", json={"tool": "shell", "input": {"command": "ls"}})
                lines = stream.iter_lines()
                next(line for line in lines if "permission.asked" in line)
                for number in (signal.SIGTERM, signal.SIGINT):
                    process.send_signal(number)
                assert call.result().status_code == 503
                assert "withdrawn" in "".join(lines)
            assert (process.wait(15), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def test_a_port_that_is_taken_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("serve", tmp_path, "--port", port := taken.getsockname()[1])
    assert (done.returncode, done.stderr.startswith(f"cannot listen on 127.0.0.1 port {port}")) == (1, True)
