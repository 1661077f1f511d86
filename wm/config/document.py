"""Read YAML as people write it, remembering where each value stood.

PyYAML only parses here. Its own typing reads `1e-4` as text and `010` as 8, lets a repeated key
win silently, and expands aliases without a limit.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import yaml

from wm.errors import BadInput

MAX_BYTES = 128 * 1024
MAX_DEPTH = 20
MAX_VALUES = 10_000

Key = tuple[str, ...]

_WORDS: dict[str, Any] = {
    **dict.fromkeys(["", "~", "null"]),
    **dict.fromkeys(["true", "yes", "on"], True),
    **dict.fromkeys(["false", "no", "off"], False),
}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?")
_COMMA_NUMBER = re.compile(r"[-+]?[0-9.]+(?:,[0-9]+)+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_ESCAPED_PATH = re.compile(r'"[A-Za-z]:\\[^\\]')
_COMMA = "a number with a comma; use a point for decimals and no thousands separator"


@dataclass(frozen=True)
class Node:
    """A scalar, a list of nodes or a dict of nodes."""

    value: Any
    origin: str
    text: str = ""
    size: int = 1
    depth: int = 0

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value


def problem(origin: str, key: Key, message: str) -> BadInput:
    return BadInput(": ".join(part for part in (origin, ".".join(key), message) if part))


def read_file(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path}: a config may hold at most {MAX_BYTES // 1024} KiB")
    return parse(_decode(data, path), str(path))


def _decode(data: bytes, path: Path) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    raise BadInput(f"{path}: is not text; save it as UTF-8")


def parse(text: str, source: str, key: Key = ()) -> Node:
    """Parse one document. With a `key`, the text is that key's value and lines are not named."""
    reader = _Reader(text, source, numbered=not key)
    try:
        return reader.document(key)
    except yaml.MarkedYAMLError as error:
        line = getattr(error.problem_mark, "line", 0)
        written = "".join(text.splitlines()[line : line + 1])
        if "\t" in written:
            message = "holds a tab; YAML needs spaces"
        elif "escape" in f"{error.problem}":
            message = "a backslash in double quotes starts an escape; use single quotes"
        else:
            message = f"is not valid YAML: {error.problem}"
            if (start := error.context_mark) is not None and start.line != line:
                message += f" ({error.context} on line {start.line + 1})"
        raise problem(reader.origin(line), key, message) from None
    except yaml.reader.ReaderError as error:
        origin = reader.origin(text.count("\n", 0, error.position))
        raise problem(origin, key, "holds a control character") from None
    except (ValueError, OverflowError) as error:
        raise problem(source, key, f"is not valid YAML: {error}") from None


class _Reader:
    def __init__(self, text: str, source: str, numbered: bool) -> None:
        self.text, self.source, self.numbered = text, source, numbered
        self.events: Iterator[Any] = yaml.parse(text, yaml.SafeLoader)
        self.anchors: dict[str, Node] = {}
        self.values = 0

    def origin(self, line: int) -> str:
        return f"{self.source}, line {line + 1}" if self.numbered else self.source

    def document(self, key: Key) -> Node:
        result = Node(None, self.source)
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                node = self.node(event, key, self.origin(cast(Any, event).start_mark.line), 0)
                if node.value is not None and result.value is not None:
                    raise problem(node.origin, key, "a second YAML document; a config has one")
                if node.value is not None:
                    result = node
        return result

    def node(self, event: Any, key: Key, origin: str, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise problem(origin, key[:2], f"is nested deeper than {MAX_DEPTH} levels")
        before = self.values
        self.values += 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise problem(origin, key, f"*{event.anchor} names no anchor that ends above it")
            shared = self.anchors[event.anchor]
            self.values += shared.size
            node = Node(shared.value, origin, shared.text, shared.size, shared.depth)
            if depth + node.depth > MAX_DEPTH:
                raise problem(origin, key, f"is nested deeper than {MAX_DEPTH} levels")
        elif event.tag and not re.fullmatch(r"tag:yaml.org,2002:(str|int|float|bool)", event.tag):
            raise problem(origin, key, f"the tag {event.tag} is not supported")
        elif isinstance(event, yaml.ScalarEvent):
            quoted = event.tag.endswith("str") if event.tag else bool(event.style)
            value = event.value if quoted else _typed(event.value, origin, key)
            if _ESCAPED_PATH.match(self.text, cast(Any, event).start_mark.index):
                raise problem(origin, key, "a Windows path in double quotes; use single quotes")
            node = Node(value, origin, event.value)
        else:
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = self.sequence(key, depth) if is_list else self.mapping(key, depth)
            children = value if isinstance(value, list) else value.values()
            below = 1 + max((child.depth for child in children), default=0)
            node = Node(value, origin, size=self.values - before, depth=below)
        if self.values > MAX_VALUES:
            raise problem(origin, key, f"more than {MAX_VALUES:,} values, aliases expanded")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self.anchors[event.anchor] = node
        return node

    def sequence(self, key: Key, depth: int) -> list[Node]:
        items = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            items.append(self.node(event, key, self.origin(event.start_mark.line), depth + 1))
        return items

    def mapping(self, key: Key, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            origin, at = self.origin(event.start_mark.line), event.start_mark.index
            if not isinstance(event, yaml.ScalarEvent):
                raise problem(origin, key, "a key must be plain text")
            name = event.value
            if own and re.fullmatch(r"\d,\d", self.text[max(at - 2, 0) : at + 1]):
                raise problem(origin, (*key, list(own)[-1]), _COMMA)
            if name in own:
                raise problem(origin, (*key, name), f"is repeated (first at {own[name].origin})")
            node = self.node(next(self.events), (*key, name), origin, depth + 1)
            if name != "<<" or event.style:
                own[name] = node
                continue
            for part in node.value if isinstance(node.value, list) else [node]:
                if not isinstance(part.value, dict):
                    raise problem(origin, key, "<< merges only sections")
                merged = part.value | merged
        return merged | own


def _typed(text: str, origin: str, key: Key) -> Any:
    lower = text.lower()
    if text == "None":
        return None
    if lower in _WORDS:
        return _WORDS[lower]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    if re.fullmatch(r"[-+]?\.?(nan|inf)", lower):
        raise problem(origin, key, f"{text} is not a finite number")
    if _COMMA_NUMBER.fullmatch(text):
        raise problem(origin, key, f"{text} is {_COMMA}")
    return text
