"""A user in the async style: it takes the service with `ctx.service`."""

from attrs import frozen

from desk_db import Db
from plugscope_api import Context, Plugin, Tool, ToolCall, ToolEditor, uses


@frozen
class Words:
    text: str


@Plugin.define("desk.notes", layer=uses(Db))
async def plugin(ctx: Context) -> None:
    db = ctx.service(Db)
    await db.query("CREATE TABLE IF NOT EXISTS notes (text TEXT NOT NULL)")
    await db.query("SELECT text FROM notes LIMIT 1")  # a table of another shape fails setup, and not the first call

    async def add(input: Words, call: ToolCall) -> str:
        await db.query("INSERT INTO notes (text) VALUES (?)", input.text)
        return "Noted."

    async def find(input: Words, call: ToolCall) -> str:
        rows = await db.query("SELECT text FROM notes WHERE instr(text, ?) ORDER BY rowid", input.text)
        return "\n".join(text for (text,) in rows) or "No note has that."

    def offer(tools: ToolEditor) -> None:
        tools.add(Tool(name="note_add", description="Keep a note.", input=Words, execute=add))
        tools.add(Tool(name="note_find", description="Find the notes that hold a text.", input=Words, execute=find))

    await ctx.tool.transform(offer)
