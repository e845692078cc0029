"""The syntax of CNTK's configuration files: nested blocks of `key=value`, with `$variables$`."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from rowview.compute.files import PathLike
from rowview.errors import DataError
from rowview.views.formats.text import error_at, line_blocks

T = TypeVar("T")

# No real file comes near these. They keep `a=$b$$b$` or `512*999999999` from filling the memory.
_LONGEST_VALUE, _MOST_ITEMS, _DEEPEST = 100_000, 1000, 50
_SEPARATORS = "|;,:~!@%^&?"
_KEY = re.compile(r'([^\s=\[\]"#' + _SEPARATORS + r"]+)\s*(=\s*)?")
_BOOLEANS = dict.fromkeys(["t", "true", "1"], True) | dict.fromkeys(["f", "false", "0", ""], False)


@dataclass(eq=False)
class Entry:
    """One `key=value`, and where it stands."""

    key: str
    value: "str | Block"
    owner: "Block"
    path: Path
    line: int
    is_variable: bool = False
    """Whether another entry has taken its value, as `$key$`."""
    _expanded: str | None = None

    def error(self, message: str) -> DataError:
        return error_at(self.path, self.line, f"{self.key} {message}")

    def text(self, expanding: tuple["Entry", ...] = ()) -> str:
        """The value, with its variables filled in. `x=$x$` takes the x of an enclosing block."""
        if isinstance(self.value, Block):
            raise self.error("must be a value, not a block.")
        if len(expanding) > _DEEPEST:
            raise self.error("has variables that nest too deeply.")
        if self._expanded is None:
            text, expanding = "", (*expanding, self)
            for i, part in enumerate(re.split(r"\$([^$]*)\$", self.value)):
                if i % 2 and (entry := self.owner.find(part, expanding)) is None:
                    fix = f"Pass variables={{{part!r}: ...}}."
                    raise self.error(f"uses ${part}$, which is undefined or uses itself. {fix}")
                if i % 2 and entry:
                    text, entry.is_variable = text + entry.text(expanding), True
                else:
                    text += part.replace('"', "")
                if len(text) > _LONGEST_VALUE:
                    raise self.error(f"is longer than {_LONGEST_VALUE:,} characters.")
            self._expanded = text
        return self._expanded

    def read(self, kind: Callable[[str], T], text: str | None = None) -> T:
        text = self.text() if text is None else text
        try:
            return kind(text.strip())
        except (ValueError, KeyError):
            raise self.error(f"cannot be {text!r:.60}.") from None

    def items(self, kind: Callable[[str], T]) -> list[T]:
        """The value as an array, such as `363:512*3:132` or `(;a;b)`."""
        text, separator = self.text(), ":"
        if enclosed := re.fullmatch(rf"[({{]([{_SEPARATORS}]?)(.*)[)}}]", text):
            separator, text = enclosed[1] or ":", enclosed[2]
        items: list[T] = []
        for item in text.split(separator):
            value, star, times = item.partition("*")
            count = self.read(int, times) if star else 1
            if not 0 < count <= _MOST_ITEMS - len(items):
                raise self.error(f"must have from 1 to {_MOST_ITEMS:,} items.")
            items += [self.read(kind, value)] * count
        return items


@dataclass(eq=False)
class Block:
    """Entries by their key in lower case. `entry` is the one that holds this block."""

    entry: Entry | None = None
    entries: dict[str, Entry] = field(default_factory=dict)

    @property
    def parent(self) -> "Block | None":
        return self.entry.owner if self.entry else None

    def find(self, key: str, passing_over: Sequence[Entry] = ()) -> Entry | None:
        """The entry here, or in the nearest enclosing block that has one."""
        entry = self.entries.get(key.lower())
        if entry is not None and entry not in passing_over:
            return entry
        return self.parent.find(key, passing_over) if self.parent else None

    def scopes(self) -> list["Block"]:
        """This block, and those that enclose it."""
        return [self, *(self.parent.scopes() if self.parent else ())]

    def walk(self) -> Iterator["Block"]:
        yield self
        for entry in self.entries.values():
            if isinstance(entry.value, Block):
                yield from entry.value.walk()

    def __str__(self) -> str:
        return f"{self.parent}.{self.entry.key}".lstrip(".") if self.entry else ""


def boolean(text: str) -> bool:
    return _BOOLEANS[text.lower()]


def up_to(most: int) -> Callable[[str], int]:
    """A reader of counts, which refuses a larger one."""
    return lambda text: range(most + 1).index(int(text))


def read_config(paths: Sequence[PathLike], variables: Mapping[str, object]) -> Block:
    """Files read one after another. `variables` come last, as they would on a command line."""
    root, seen = Block(), set[Path]()
    for path in paths:
        _read_into(root, Path(path), seen, 0)
    for key, value in variables.items():
        root.entries[key.lower()] = Entry(key, str(value), root, Path("variables"), 1)
    return root


def numbered_lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """The lines of a UTF-8 file that hold something."""
    for block in line_blocks(Path(path), "utf-8"):
        for line, (start, stop) in zip(block.lines.tolist(), block.bounds, strict=True):
            yield line, block.data[start:stop].tobytes().decode()


def _read_into(outer: Block, path: Path, seen: set[Path], depth: int) -> None:
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    open_blocks, last = [(outer, ";")], None
    for line, text in numbered_lines(path):
        while (text := text.lstrip()) and not text.startswith("#"):
            block, separator = open_blocks[-1]
            if text[0] == "[" and last is not None and last.value == "":
                text = text[1:]
                separator = text[0] if text and text[0] in _SEPARATORS else ";"
                open_blocks.append((_block_at(last), separator))
            elif text[0] == separator or (text[0] == "]" and len(open_blocks) > 1):
                open_blocks = open_blocks[:-1] if text[0] == "]" else open_blocks
                text = text[1:]
            elif key := _KEY.match(text):
                rest = text[key.end() :]
                value, text = _value(rest, separator) if key[2] else ("true", rest)
                last = Entry(key[1], value, block, path, line)
                _define(last, seen, depth + len(open_blocks))
                continue
            else:
                raise error_at(path, line, f"expected a key, not {text!r:.40}.")
            last = None
    if (unclosed := open_blocks[-1][0].entry) is not None and len(open_blocks) > 1:
        raise unclosed.error("opens a block that is never closed.")


def _value(text: str, separator: str) -> tuple[str, str]:
    """A value and what follows it. Quotes and brackets protect separators."""
    plain = rf'(?!(?<=\s)#)[^\[\]"{separator}]'
    match = re.match(rf'(?!#)(?:"[^"]*"|\([^()]*\)|\{{[^{{}}]*\}}|{plain})*|', text)
    assert match is not None
    return match[0].rstrip(), text[match.end() :]


def _define(entry: Entry, seen: set[Path], depth: int) -> None:
    if depth > _DEEPEST:
        raise entry.error("is nested too deeply.")
    key, entries = entry.key.lower(), entry.owner.entries
    if key in ("include", "configfile"):
        for name in entry.text().split("+"):
            if not (path := entry.path.parent / name).is_file():
                raise entry.error(f"names {path}, which is no file.")
            _read_into(entry.owner, path, seen, depth)
    elif entry.value or key not in entries or not isinstance(entries[key].value, Block):
        entries[key] = entry


def _block_at(entry: Entry) -> Block:
    """The block that an entry opens. One that is defined again keeps what it had."""
    holder = entry.owner.entries.setdefault(entry.key.lower(), entry)
    if not isinstance(holder.value, Block):
        holder.value = Block(holder)
    return holder.value
