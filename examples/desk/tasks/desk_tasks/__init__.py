"""A user in the effect style: it builds a service of its own on the provider's, and takes that with `need`."""

import sqlite3
from typing import Never

from attrs import frozen

from desk_db import Db
from plugscope_api import Context, Plugin, Tool, ToolCall, ToolEditor, uses
from plugscope_runtime import Gen, Need, effect, layer, need


@frozen
class Task:
    title: str


@frozen
class Tasks:
    db: Db

    def add(self, task: Task, call: ToolCall) -> Gen[str, sqlite3.Error]:
        [(number,)] = yield from self.db.query("INSERT INTO tasks (title) VALUES (?) RETURNING id", task.title)
        return f"Added task {number}."

    def list(self, input: object, call: ToolCall) -> Gen[str, sqlite3.Error]:
        rows = yield from self.db.query("SELECT id, title FROM tasks ORDER BY id")
        return "\n".join(f"{number}. {title}" for number, title in rows) or "There is nothing to do."


@effect
def open_tasks() -> Gen[Tasks, sqlite3.Error, Need[Db]]:
    db = yield from need(Db)
    yield from db.query("CREATE TABLE IF NOT EXISTS tasks (id INTEGER PRIMARY KEY, title TEXT NOT NULL)")
    return Tasks(db)


@Plugin.define("desk.tasks", layer=uses(Db).into(layer(Tasks).build(open_tasks())))
def plugin(ctx: Context) -> Gen[None, Never, Need[Tasks]]:
    tasks = yield from need(Tasks)

    def offer(tools: ToolEditor) -> None:
        tools.add(Tool(name="task_add", description="Add a task to the list.", input=Task, execute=tasks.add))
        tools.add(Tool(name="task_list", description="List the tasks.", execute=tasks.list))

    yield from ctx.tool.transform(offer)
