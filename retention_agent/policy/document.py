"""A policy file as plain values, with the line of every key."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from retention_agent.policy.mistakes import Mistake, PolicyError, line_of

_MAX_BYTES = 1_000_000
_MAX_VALUES = 100_000
_TYPED = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_MERGE = "tag:yaml.org,2002:merge"


@dataclass
class Document:
    file: Path
    text: str = ""
    values: Any = None
    lines: dict[str, int] = field(default_factory=dict)
    mistakes: list[Mistake] = field(default_factory=list)

    def add(self, key: str, cause: str) -> None:
        self.mistakes.append(Mistake(str(self.file), line_of(key, self.lines), key, cause))


def _fatal(file: Path, line: int, cause: str) -> PolicyError:
    return PolicyError([Mistake(str(file), line, "", cause)])


def read_document(file: Path) -> Document:
    try:
        with file.open("rb") as stream:
            raw = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise _fatal(file, 1, f"can't read the policy: {error.strerror}") from None
    if len(raw) > _MAX_BYTES:
        raise _fatal(file, 1, "a policy can be at most 1 MB; is this the right file?")
    document = Document(file, raw.decode(json.detect_encoding(raw), errors="replace"))
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(document.text)
        if not isinstance(root, MappingNode):
            raise _fatal(file, 1, "a policy is a YAML mapping with version, name, source and forget")
        document.values = _to_python(root, "", document, yaml)
    except MarkedYAMLError as error:
        at_tab = document.text.startswith("\t", error.problem_mark.index)
        hint = "; indent with spaces, not tabs" if at_tab else ""
        cause = " ".join(filter(None, (error.context, error.problem)))
        raise _fatal(file, error.problem_mark.line + 1, f"not valid YAML: {cause}{hint}") from None
    except (YAMLError, RecursionError) as error:
        raise _fatal(file, 1, f"not valid YAML: {str(error).splitlines()[0]}") from None
    return document


def _to_python(node: Node, key: str, document: Document, yaml: YAML) -> Any:
    document.lines.setdefault(key, node.start_mark.line + 1)
    if len(document.lines) > _MAX_VALUES:
        raise _fatal(document.file, 1, f"a policy can have at most {_MAX_VALUES:,} values")
    prefix = f"{key}." if key else ""
    if isinstance(node, SequenceNode):
        return [_to_python(item, f"{prefix}{i}", document, yaml) for i, item in enumerate(node.value)]
    if isinstance(node, MappingNode):
        return _mapping(node, prefix, document, yaml)
    if "\ufffd" in node.value:
        document.add(key, "has a character that is not UTF-8; save the policy as UTF-8")
    # Dates and numbers with a leading zero stay as written: they are names of folders or columns.
    padded = node.value[:1] == "0" and node.value[1:2].isdigit()
    return yaml.constructor.construct_object(node) if node.tag in _TYPED and not padded else node.value


def _mapping(node: MappingNode, prefix: str, document: Document, yaml: YAML) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    values: dict[str, Any] = {}
    for name, value in node.value:
        key, line = f"{prefix}{name.value}", name.start_mark.line + 1
        if name.tag == _MERGE and isinstance(value, MappingNode):
            merged |= _to_python(value, key, document, yaml)
        elif str(name.value) in values:
            cause = f"repeats the key on line {document.lines[key]}; keep one of them"
            document.mistakes.append(Mistake(str(document.file), line, key, cause))
        else:
            document.lines[key] = line
            values[str(name.value)] = _to_python(value, key, document, yaml)
    # A key with nothing after it counts as left out.
    return {key: value for key, value in (merged | values).items() if value is not None}
