from tests.agent.sessions.fakes import Fake, use
from tests.server.clients import served

TICKET = {"type": "object", "properties": {"subject": {"type": "string"}}, "required": ["subject"]}


async def test_a_remote_caller_asks_for_a_schema_and_forks_and_pages(tmp_path):
    model = Fake([use("final_answer", {"subject": "kettle"})])
    async with served(tmp_path, model.plugin) as api:
        id = (await api("session.create", owner="ann", metadata={"ticket": 7}))["id"]
        csv = {"type": "File", "media_type": "text/csv", "data": "YSxi", "name": "orders.csv"}
        options = {"output": TICKET, "model": ["fake/one", "fake/two"], "budget": {"tokens": 10**6}}
        turn = await api("session.send", id=id, text="go", attachments=[csv], **options)
        assert (await api("session.wait", id=id, turn_id=turn["id"]))["output"] == {"subject": "kettle"}

        [prompt] = await api("session.messages", id=id, limit=1)
        [answer] = await api("session.messages", id=id, after=prompt["number"])
        assert (prompt["parts"][1], answer["role"], prompt["created"]) == (csv, "assistant", turn["created"])
        fork = await api("session.fork", id=id, at=prompt["id"])
        [first] = await api("session.list", metadata={"ticket": 7}, limit=1)
        [second] = await api("session.list", owner="ann", after=first["cursor"])
        assert [first["id"], second["id"]] == [fork["id"], id]
        assert len(await api("session.turns", id=id, status="completed")) == 1

        assert await api.refusal("session.list", after="x") == (409, "SessionError")
        assert await api.refusal("session.prompt", id=id, text="go", output={"type": 1}) == (409, "SessionError")
        assert (await api.post("session.prompt", id=id, text="go", budget={"cost": -1})).status_code == 400
        assert (await api.post("session.wake", id=id, text="go")).status_code == 404
