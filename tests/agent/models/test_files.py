"""Files in prompts and in tools' results."""

import json
import zlib
from base64 import b64encode

import pytest
from attrs import evolve

from plugscope_api import ContextOverflow, File, SessionError, Tool, ToolResult
from tests.agent.models.asking import ask, each_protocol, omissions, pdf, png, served
from tests.agent.models.loopback import refuses, says
from tests.support import giving

pytestmark = pytest.mark.parametrize("anyio_backend", ["asyncio"])

CHAT = "openai-compatible"
PDF = pdf()
ENCODED = b64encode(PDF.data).decode()
CUT_OFF = evolve(PDF, data=PDF.data[:-8])


def fetching(*files):
    async def fetch(input, call):
        return ToolResult("fetched", files=files)

    return giving(Tool(name="fetch", execute=fetch, codemode=False))


def sent(request):
    return json.dumps(request.body, ensure_ascii=False)


@each_protocol
async def test_a_pdf_goes_whole_with_its_name_and_a_text_file_goes_as_text(tmp_path, protocol):
    table = File("Text/CSV; charset=utf-8", "é,1".encode(), "table.csv")
    plugins = [fetching(evolve(PDF, name="fetched\udce9.pdf"), table)]
    async with served(tmp_path, protocol, says(calls=[("fetch", {})]), says("Done"), plugins=plugins) as (server, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "Read", attachments=[evolve(PDF, media_type="text/plain"), table])
        assert (await here.session.messages(session.id))[0].parts[1:] == (PDF, evolve(table, media_type="text/csv"))
    body = sent(server.requests[1])
    assert [body.count(each) for each in (ENCODED, "report.pdf", "fetched?.pdf", "table.csv", "é,1")] == [2, 1, 1, 2, 2]


async def test_a_file_that_no_model_could_read_is_refused_in_a_prompt_and_left_out_of_a_result(tmp_path):
    broken = {
        "is cut off": CUT_OFF,
        "is cut off before": evolve(PDF, data=PDF.data + b"2 0 obj <</Type"),
        "is not a PDF": evolve(PDF, data=b"<html>Not found</html>"),
        "is over 20,000,000 bytes": evolve(PDF, data=PDF.data + bytes(20_000_000)),
        "is not UTF-8 at byte 1": File("text/plain", b"a\xe9", "a.txt"),
        "goes in an Image": File("image/png", png().data),
        "needs a media type": File("pdf,base64", b"x"),
    }
    plugins = [fetching(CUT_OFF, PDF)]
    async with served(tmp_path, CHAT, says(calls=[("fetch", {})]), says("Done"), plugins=plugins) as (server, here):
        for why, file in broken.items():
            with pytest.raises(SessionError, match=why):
                await ask(here, attachments=[file])
        assert server.requests == []
        await ask(here)
    assert "A file was left out: 'report.pdf' is cut off" in sent(server.requests[1])
    assert sent(server.requests[1]).count("application/pdf") == 1


async def test_a_model_that_takes_no_pdf_is_told_of_it_and_still_reads_text(tmp_path, caplog):
    models = {"m": {"capabilities": {"input": ["text", "image"]}}}
    async with served(tmp_path, CHAT, models=models) as (server, here):
        await ask(here, attachments=[PDF, File("application/json", b"[7]")])
    body = sent(server.requests[0])
    assert ENCODED not in body
    assert "The file 'report.pdf' was left out" in body
    assert "[7]" in body
    assert "left out a file" in caplog.text


@pytest.mark.parametrize("said", ["The PDF specified was not valid.", "unsupported content[].type"])
async def test_a_refused_file_is_left_out_for_that_model_alone_and_the_reply_says_so(tmp_path, said):
    def reply(request):
        return refuses(400, said) if request.body["model"] == "m" and ENCODED in sent(request) else says("Done")

    async with served(tmp_path, CHAT, reply) as (server, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "Read", attachments=[PDF], model="local/other")
        for model in ("local/m", "local/m", "local/other"):
            await here.session.prompt(session.id, "Again", model=model)
        assert await omissions(here, session) == ["files"]
    assert [ENCODED in sent(request) for request in server.requests] == [True, True, False, False, True]
    assert "'report.pdf' was left out" in sent(server.requests[3])


async def test_a_pdf_that_is_too_long_for_the_model_costs_only_its_turn(tmp_path):
    def reply(request):
        return refuses(400, "prompt is too long") if ENCODED in sent(request) else says("Done")

    async with served(tmp_path, "anthropic", reply) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "word " * 20_000)
        with pytest.raises(ContextOverflow):
            await here.session.prompt(session.id, "Read", attachments=[PDF])
        assert (await here.session.prompt(session.id, "Never mind")).text == "Done"


async def test_pages_count_towards_the_context(tmp_path):
    models = {"m": {"limit": {"context": 100_000}}}
    async with served(tmp_path, CHAT, says("Done", usage=(40_000, 1)), models=models) as (server, here):
        packed = b"%PDF-1.7\n1 0 obj <</Type /ObjStm>> stream\n" + zlib.compress(pdf(pages=25).data) + b"%%EOF"
        for file, summarised in ((pdf(pages=5), False), (pdf(pages=25), True), (evolve(PDF, data=packed), True)):
            session = await here.session.create()
            await here.session.prompt(session.id, "Hi")
            await here.session.prompt(session.id, "Read", attachments=[file])
            assert ("replaced by this summary" in sent(server.requests[-1])) is summarised
