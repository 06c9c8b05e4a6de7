"""An application on a Kernel, with no agents in it: a site generator with a Domain and a HookPoint of its own."""

import html
from collections.abc import Callable

import anyio
from attrs import define, frozen

from plugscope import Extension, Kernel
from plugscope_api import BaseContext, BaseHandle, Domain, HookPoint, Plugin


@frozen
class Renderer:
    id: str
    """The file suffix that it renders."""
    render: Callable[[str], str]


@define
class Page:
    name: str
    html: str


class Unpublishable(Exception):
    pass


RENDERERS: Domain[Renderer] = Domain("renderer", Renderer)
PUBLISH = HookPoint("publish", Page, errors=(Unpublishable,))


async def publish(site: BaseHandle, name: str, text: str) -> Page:
    rendered = await site.domain(RENDERERS).use(name.rpartition(".")[2], lambda renderer: renderer.render(text))
    return await site.fire(PUBLISH, Page(name, rendered))


@Plugin.define("site.text")
async def text(ctx: BaseContext) -> None:
    renderer = Renderer("txt", lambda source: f"<p>{html.escape(source)}</p>")
    await ctx.domain(RENDERERS).transform(lambda renderers: renderers.add(renderer))


@Plugin.define("site.editor")
async def editor(ctx: BaseContext) -> None:
    def review(page: Page) -> None:
        if page.name.startswith("draft"):
            raise Unpublishable(f"{page.name} is a draft")
        page.html += "<footer>Reviewed</footer>"

    await ctx.hook(PUBLISH, review)


SITE = Extension(first=[text], domains=[RENDERERS])
"""What the generator comes with. Its users add plugins such as `editor`."""


async def main() -> None:
    async with Kernel.open("sitegen", extension=SITE, plugins=[editor]) as kernel:
        site = await kernel.location()
        print((await publish(site, "index.txt", "Fish & chips")).html)
        try:
            await publish(site, "draft.txt", "Not yet")
        except Unpublishable as refusal:
            print(f"Refused: {refusal}")


if __name__ == "__main__":
    anyio.run(main)
