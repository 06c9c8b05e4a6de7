"""A short seed of the fault run, and what its checker makes of that run's record once it has been spoilt."""

import json
from copy import deepcopy

import pytest

from benchmarks.failover.checker import check, figures
from tests.postgres import programs
from tests.proofs.test_soak import run


def events(record):
    return record["tenants"]["alder"]["events"]


def lose_a_prompt(record):
    del record["tenants"]["alder"]["sessions"][0]["turns"][0]


def ask_again(record):
    seen, job = next((seen, job) for seen in record["tenants"].values() for job in seen["answers"])
    seen["answers"][job]["acknowledged"] = 0
    seen["listed"].append([job, 1])


def start_twice(record):
    record["actions"].append(next(action for action in record["actions"] if action[0] != "model"))


def write_after_the_end(record):
    events(record).append([10**6, next(event for _, event in events(record) if event["type"] == "text.delta")])


def lose_an_event_with_no_gap(record):
    events(record)[:] = [each for each in events(record) if each[1]["type"] not in ("gap", "step.ended")]


def leave_a_session_waiting(record):
    del record["tenants"]["alder"]["sessions"][0]["turns"]


def show_anothers_event(record):
    events(record).extend(record["tenants"]["birch"]["events"])


SPOILERS = {
    "prompts": lose_a_prompt,
    "answers": ask_again,
    "once": start_twice,
    "fencing": write_after_the_end,
    "order": lose_an_event_with_no_gap,
    "progress": leave_a_session_waiting,
    "tenants": show_anothers_event,
}


@pytest.mark.skipif(not programs(), reason="PostgreSQL is not installed")
def test_every_promise_holds_through_one_fault_of_each_kind_and_the_checker_can_tell(tmp_path):
    run("benchmarks.failover", "1", "--sessions=16", "--rounds=1", "--claim=0.7", "--keep", tmp_path)
    record = json.loads((tmp_path / "1/record.json").read_text())
    assert figures(record)["faults"] == 7 and figures(record)["subagents"] and figures(record)["answers"]
    for promise, spoil in SPOILERS.items():
        spoil(spoilt := deepcopy(record))
        assert promise in check(spoilt)
