"""Holds a run's record against the promises. Each function yields the ways in which its promise was broken.

The record has what each of the `tenants` saw, the `actions` of the model and the tools, the `faults`, the workers'
`exits`, and the `late` writes that WITNESS saw.
"""

import json
from collections import Counter, defaultdict
from datetime import datetime
from itertools import pairwise

WITNESS = """
CREATE TABLE late_writes (what TEXT);
CREATE FUNCTION witness() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    writer TEXT := split_part(current_setting('application_name'), '-', 2);
    new_row JSONB := to_jsonb(NEW);
    session TEXT := COALESCE(new_row ->> 'session_id', split_part(new_row ->> 'key', ' ', 1));
    job TEXT := COALESCE(split_part(new_row ->> 'key', ' ', 2) || '"', '');
BEGIN
    IF session LIKE 'ses%' AND NOT EXISTS (
        SELECT FROM (SELECT * FROM plugscope_claims WHERE session_id = session ORDER BY number LIMIT 1) AS claim
        JOIN plugscope_turns ON id = turn_id WHERE split_part(holder, ' ', 2) = writer AND strpos(record, job) > 0
    ) THEN
        INSERT INTO late_writes VALUES (writer || ' wrote to ' || TG_TABLE_NAME || ' for ' || session || ' ' || job);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER witness AFTER INSERT OR UPDATE ON plugscope_values FOR EACH ROW EXECUTE FUNCTION witness();
CREATE TRIGGER witness AFTER INSERT OR UPDATE ON plugscope_messages FOR EACH ROW EXECUTE FUNCTION witness();
CREATE TRIGGER witness AFTER INSERT OR UPDATE ON plugscope_calls FOR EACH ROW EXECUTE FUNCTION witness();
"""
"""Has PostgreSQL itself note each value, message or call that a worker commits for a turn which it does not hold."""

_FAIR_CLAIM = 5  # seconds. A healthy worker on a busy machine can fail to renew a shorter one.
_TOOLS = ("work", "refund")
_MAY_FOLLOW = {
    "turn.started": {None},
    "step.started": {"turn.started", "turn.resumed", "call.ended"},
    "text.delta": {"step.started", "text.delta"},
    "step.ended": {"text.delta"},
    "call.started": {"step.ended", "turn.resumed"},
    "turn.suspended": {"turn.resumed", "step.started", "text.delta", "step.ended", "call.started", "call.ended"},
    "turn.resumed": {"turn.suspended"},
    "call.ended": {"call.started", "step.ended", "turn.resumed", "turn.suspended"},
}


def _sessions(record):
    return [session for seen in record["tenants"].values() for session in seen["sessions"]]


def _finished(record):
    return [session for session in _sessions(record) if "turns" in session]


def _parts(session, type):
    return [part for message in session["messages"] for part in message["parts"] if part["type"] == type]


def _text(message):
    return message["parts"][0]["text"]


def _starts(record):
    return Counter(job for what, job, _, _ in record["actions"] if what in _TOOLS)


def _results(record):
    """The result of each job's own call, by the events and the histories. A subagent's is in the events alone."""
    told = [e["result"] for seen in record["tenants"].values() for _, e in seen["events"] if e["type"] == "call.ended"]
    stored = [result for session in _finished(record) for result in _parts(session, "ToolReply")]
    return {each["id"].split("_")[0]: each for each in (*told, *stored) if each["tool"] in _TOOLS}


def prompts(record):
    """No acknowledged prompt is lost, and the reply that a client was given is the one that is stored."""
    for session in _finished(record):
        stored = [(turn["id"], turn["reply"] and turn["reply"]["text"]) for turn in session["turns"]]
        if stored != [(prompt["turn"], prompt["reply"]) for prompt in session["prompts"]]:
            yield f"{session['id']} was told {session['prompts']}, and has the turns {stored}"
        history = [_text(message) for message in session["messages"] if message["role"] == "user"]
        if history != [prompt["text"] for prompt in session["prompts"]]:
            yield f"{session['id']} was told {session['prompts']}, and its history has {history}"
        said = [part["text"] for part in _parts(session, "Text")]
        yield from (f"{session['id']} lacks the reply {text!r}" for _, text in stored if text and text not in said)


def answers(record):
    """No acknowledged answer is lost or asked for again, and nothing that needs one runs without it."""
    starts, results = _starts(record), _results(record)
    approved = set()
    for seen in record["tenants"].values():
        for job, asked in seen["listed"]:
            if asked > seen["answers"].get(job, {}).get("acknowledged", asked):
                yield f"{job} was still asked after its answer"
        for job, given in seen["answers"].items():
            if given["answer"] == "once":
                approved.add(job)
                result = results.get(job, {"content": "may have"})
                if "acknowledged" in given and not starts[job] and "may have" not in result["content"]:
                    yield f"{job} was approved and never ran: {result}"
    for what, job, _, _ in record["actions"]:
        if what == "refund" and job not in approved:
            yield f"{job} ran with no approval"


def once(record):
    """No call starts twice, and its result is true to whether it started."""
    starts = _starts(record)
    yield from (f"{job} started {count} times" for job, count in starts.items() if count > 1)
    for job, result in _results(record).items():
        if "may have" not in result["content"] and starts[job] != (result["status"] == "completed"):
            yield f"{job} started {starts[job]} times, and its result is {result}"


def fencing(record):
    """Nothing is written after a takeover."""
    yield from record["late"]
    for seen in record["tenants"].values():
        ended = set()
        for number, event in seen["events"]:
            if event.get("turn_id") in ended and event["type"] != "session.idle":
                yield f"event {number}, {event['type']}, came after the end of {event['turn_id']}"
            if event["type"] == "turn.ended":
                ended.add(event["turn_id"])


def order(record):
    """Each session's events are in order, and where some are missing there is a gap."""
    for tenant, seen in record["tenants"].items():
        yield from (f"{tenant}: {b} came after {a}" for (a, _), (b, _) in pairwise(seen["events"]) if b <= a)
        last_gap, latest, began, turns, texts = 0, {}, {}, defaultdict(list), defaultdict(str)
        for number, event in seen["events"]:
            type, turn = event["type"], event.get("turn_id")
            if type == "gap":
                last_gap = number
            if type not in _MAY_FOLLOW and type != "turn.ended":
                continue
            if turns[event["session_id"]][-1:] != [turn]:
                turns[event["session_id"]].append(turn)
            at, before = latest.get(turn, (0, None))
            latest[turn] = (number, type)
            completed = type == "turn.ended" and event["turn"]["status"] == "completed"
            allowed = {"step.ended", "turn.resumed"} if completed else _MAY_FOLLOW.get(type, {before})
            if before not in allowed and last_gap <= at:
                yield f"{tenant}: event {number}, {type}, follows {before} in {turn}, with no gap between"
            if type == "step.started":
                texts[turn], began[turn] = "", number
            elif type == "text.delta":
                texts[turn] += event["text"]
            elif type == "step.ended" and last_gap < began.get(turn, 0) and texts[turn] != _text(event["message"]):
                yield f"{tenant}: event {number} ends a step whose deltas were {texts[turn]!r}"
        for session in seen["sessions"]:
            if "turns" in session and turns[session["id"]] != [turn["id"] for turn in session["turns"]]:
                yield f"{session['id']} has events of the turns {turns[session['id']]}, in that order"


def _struck(record, turn, workers):
    """Whether a worker that ran the turn met a fault in its time. Of one that never reached its model, any may have."""
    created, ended = (datetime.fromisoformat(turn[when]).timestamp() for when in ("created", "ended"))
    struck = {pid for _, pid, began, mended in record["faults"] if pid and began < ended and created < mended}
    return record["claim"] < _FAIR_CLAIM or bool(struck & (workers[turn["text"].split()[-1]] or struck))


def progress(record):
    """Every session goes on, no turn is lost unless its own worker was struck, and workers stop when asked."""
    if (left := record["sessions"] - len(_finished(record))) > 0:
        waiting = [session for session in _sessions(record) if "turns" not in session]
        yield f"{left} sessions did not finish, such as {waiting[:3]}"
    elif record["stalled"]:
        yield "the event streams or the workers stalled"
    workers = defaultdict(set)
    for _, job, pid, _ in record["actions"]:
        workers[job].add(pid)
    for session in _finished(record):
        if not session["prompts"][-1]["reply"]:
            yield f"{session['id']} never completed another turn"
        if [part["id"] for part in _parts(session, "ToolUse")] != [part["id"] for part in _parts(session, "ToolReply")]:
            yield f"{session['id']} has a call without exactly one result"
        for turn in session["turns"]:
            excused = turn["status"] in ("crashed", "cancelled") and _struck(record, turn, workers)
            if turn["status"] != "completed" and not excused:
                yield f"{turn['id']} ({turn['text']}) is {turn['status']} on a healthy worker: {turn['error']}"
    yield from (f"worker {pid} answered SIGTERM with {code}" for pid, code in record["exits"].items() if code != 0)
    yield from (f"a client was told {error}" for seen in record["tenants"].values() for error in seen["errors"])


def tenants(record):
    """No tenant sees another's data. Every job, and so every prompt, reply and value, has its tenant's name in it."""
    for tenant, seen in record["tenants"].items():
        text = json.dumps(seen)
        yield from (f"{tenant} saw {other}'s data" for other in record["tenants"] if other != tenant and other in text)
        yield from (f"{tenant} got {status} for another's session" for status in seen["prying"] if status < 400)


PROMISES = (prompts, answers, once, fencing, order, progress, tenants)


def check(record):
    """The promises that were broken, each with how."""
    return {promise.__name__: found for promise in PROMISES if (found := [*promise(record)])}


def figures(record):
    """What the run came to."""
    seen = record["tenants"].values()
    events = [event for each in seen for _, event in each["events"]]
    return {
        "sessions": len(_finished(record)),
        "prompts": sum(len(session["prompts"]) for session in _sessions(record)),
        **Counter(turn["status"] for session in _finished(record) for turn in session["turns"]),
        "subagents": sum(bool(e["session"]["parent_id"]) for e in events if e["type"] == "session.created"),
        "answers": sum("acknowledged" in given for each in seen for given in each["answers"].values()),
        "calls": _starts(record).total(),
        "events": len(events),
        "gaps": sum(event["type"] == "gap" for event in events),
        "faults": len(record["faults"]),
    }
