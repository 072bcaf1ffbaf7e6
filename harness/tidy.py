"""clang-tidy, on several sources at a time.

Most of its time goes on the system's headers, so the sources of a folder are joined into one. Joining can
only acquit: if anything is found, each source is checked alone. Headers are checked through the sources.
"""

import json
import re
import shlex
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from harness.paths import BUILD, ROOT
from harness.process import Command, Outcome, run

# The name in a declaration that starts a line, unless it is qualified. One that is missed costs only time.
DECLARED = re.compile(r"^(?!namespace)[\w\[][^(={/\n]*?[ &*](?!final)(\w+)(?: ?[({=\[]| :| final)", re.M)
# readability-duplicate-include forgets what it has seen at a macro.
SEPARATOR = "#define IPATH_NEXT_SOURCE\n#undef IPATH_NEXT_SOURCE\n"


@dataclass
class Batch:
    """Sources that have their folder and their compiler options in common, and none of their own names."""

    options: tuple[str, ...]
    sources: list[Path] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


def options_of(command: str) -> tuple[str, ...]:
    """What lies between the compiler's name and the names of its files, in one of meson's commands."""
    words = shlex.split(command)
    first = next(index for index, word in enumerate(words) if word.startswith("-"))
    return tuple(words[first : words.index("-MD")])


def batches(files: list[Path]) -> list[Batch]:
    """Those of `files` that the build compiles, the largest batch first."""
    database = json.loads((BUILD / "compile_commands.json").read_text())
    commands = {(BUILD / entry["file"]).resolve(): entry["command"] for entry in database}
    alike: dict[tuple[Path, tuple[str, ...]], list[Batch]] = defaultdict(list)
    for source in (ROOT / path for path in files if ROOT / path in commands):
        options = options_of(commands[source])
        names = set(DECLARED.findall(source.read_text()))
        candidates = alike[source.parent, options]
        batch = next((each for each in candidates if each.names.isdisjoint(names)), None)
        if batch is None:
            candidates.append(batch := Batch(options))
        batch.sources.append(source)
        batch.names |= names
    return sorted(sum(alike.values(), []), key=lambda batch: -len(batch.sources))


def tidy(source: Path, options: Command) -> Outcome:
    program = ["env", f"--chdir={BUILD}", "clang-tidy-19", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
    return run([*program, source, "--", *options], timeout=1800)


def check(batch: Batch) -> list[Outcome]:
    if len(batch.sources) == 1:
        return [tidy(batch.sources[0], batch.options)]
    folder = batch.sources[0].parent
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        joined.write(SEPARATOR.join(source.read_text() for source in batch.sources))
        joined.flush()
        together = tidy(Path(joined.name), [f"-iquote{folder}", *batch.options])
    if together.status == 0:
        return [together]
    alone = [tidy(source, batch.options) for source in batch.sources]
    if all(outcome.status == 0 for outcome in alone):
        cause = together.output.partition("error: ")[2].partition("\n")[0]
        print(f"lint: slow in {folder.relative_to(ROOT)}, whose sources clash: {cause}", file=sys.stderr)
    return alone
