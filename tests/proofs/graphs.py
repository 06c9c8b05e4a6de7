"""Random graphs of plugins and services, and which of them can run. It knows nothing of the kernel."""

from attrs import evolve, fields, frozen

SDK, FILES = "abcde", "fgh"
FATAL = ("import", "options", "outline", "layer", "provides", "setup", "transform", "task")
"""Where a plugin fails, whatever it is given."""
FAULTS = (*FATAL, "cleanup", "restore", *["picky"] * 6, "needy")
"""`picky` fails on what is sour, `needy` on a default, and `restore` when it is started a second time."""


@frozen(repr=False)
class Spec:
    """One definition of a plugin. Keys are letters, and S is a class in the module that file plugins share."""

    id: str
    number: int
    gives: str = ""
    uses: tuple[str, ...] = ()
    """Each is a key and its defaults: "A" waits for A, "A?" does without, and "AB" makes do with B."""
    fault: str | None = None
    sour: bool = False
    exclusive: bool = False
    required: bool = False
    stalls: bool = False
    edition: int = 0
    """That of the shared module, if it imports that. Every third is sour, and every fifth does not import."""

    @property
    def keys(self):
        """All that can tie it to another plugin."""
        return {*self.gives, *"".join(self.uses), *("S" if self.edition else "")} - {"?"}

    def offers(self, key, user):
        return key in self.gives and (key != "S" or self.edition == user.edition)

    def fails_on(self, providers):
        """`providers` has a Spec for each of its uses, or None for a default."""
        if self.fault in FATAL or (self.edition and self.edition % 5 == 0):
            return True
        if self.fault == "picky":
            return any(each and each.sour for each in providers) or (self.edition and self.edition % 3 == 0)
        return self.fault == "needy" and None in providers

    def __repr__(self):
        given = [each.name for each in fields(Spec)[2:] if getattr(self, each.name) != each.default]
        return f"Spec({self.id!r}, {self.number}{''.join(f', {name}={getattr(self, name)!r}' for name in given)})"


def providers_of(user, specs):
    """Who among these serves each of its uses, or None for a default. None in all, if it has to wait."""
    found = []
    for keys in user.uses:
        found.append(next((each for key in keys for each in specs if each.offers(key, user)), None))
        if found[-1] is None and "?" not in keys:
            return None
    return found


def can_run(specs):
    """Whether all of these can serve together."""
    specs = [*specs]
    if any(one is not other and one.offers(key, other) for one in specs for other in specs for key in other.gives):
        return False
    left = {spec: providers_of(spec, specs) for spec in specs}
    if any(found is None or spec.fails_on(found) or spec.fault == "restore" for spec, found in left.items()):
        return False
    while ready := [spec for spec, found in left.items() if left.keys().isdisjoint(found)]:
        left = {spec: found for spec, found in left.items() if spec not in ready}
    return not left


def related(ids, specs):
    """The ids that any chain of keys ties to these."""
    before = None
    while ids != before:
        before, keys = ids, {key for spec in specs if spec.id in ids for key in spec.keys}
        ids = ids | {spec.id for spec in specs if spec.keys & keys}
    return ids


def story(random, length=14):
    """Steps for `Model.take`. Each story has its own odds, so that some are calm and some are wild."""
    ids = random.choice([SDK[:3], SDK[:4], SDK, SDK, SDK[:2] + FILES, FILES])
    odds = {what: random.choice([0, 0.15, 0.4]) for what in ("wild", "exclusive", "default", "stalls", "required")}
    odds["fault"] = random.choice([0.15, 0.3, 0.5])
    own = dict(zip(random.sample(ids, len(ids)), "ABCDE", strict=False))
    if FILES[0] in ids and random.random() < 0.5:
        own[FILES[0]] = "S"
    numbers, last = iter(range(1, 1000)), {}

    def sometimes(what):
        return random.random() < odds[what]

    def spec(id, *, sound=False):
        wild = not sound and sometimes("wild")
        keys = [key for key in own.values() if key != "S" or id in FILES]
        below = keys if wild else keys[: keys.index(own[id])]
        used = random.sample(below, min(len(below), random.choice([0, 1, 1, 2])))
        uses = tuple(key + (random.choice(["?", "?", *below]) if sometimes("default") else "") for key in used)
        gives = "".join(random.sample(keys, random.choice([0, 1, 1, 2]))) if wild else own[id]
        if id in last and not sound and random.random() < 0.5:
            gives, uses = last[id].gives, last[id].uses
        made = Spec(id, next(numbers), gives, uses, exclusive=sometimes("exclusive"), required=sometimes("required"))
        made = evolve(made, edition=int(id in FILES and ("S" in made.keys or random.random() < 0.5)))
        if not sound:
            fault = random.choice(FAULTS) if sometimes("fault") else None
            made = evolve(made, fault=fault, sour=sometimes("fault"), stalls=sometimes("stalls"))
        if id in FILES and id in last:  # a file that does not import is required if it last was
            made = evolve(made, required=last[id].required)
        last[id] = made
        return made

    def edit(id):
        kind = random.choices(["put", "undo", "remove", "toggle", "share"], [12, 1, 2, 1, 4 * (id in FILES)])[0]
        return kind, spec(id) if kind == "put" else id

    def step():
        kind = random.choices(["change", "hold", "release", "evict", "refresh"], [12, 3, 2, 2, 0.5])[0]
        if kind == "change":
            return kind, *map(edit, random.sample(ids, random.choice([1, 1, 1, 2, 2, 3])))
        return (kind, random.choice(ids)) if kind in ("hold", "release") else (kind,)

    steps = [("change", *(("put", spec(id)) for id in ids if random.random() < 0.85))]
    steps += [step() for _ in range(length)]
    mends = [("put", spec(id, sound=True)) for id in random.sample(ids, len(ids))]
    return steps + ([("change", *mends)] if random.random() < 0.3 else [("change", each) for each in mends])
