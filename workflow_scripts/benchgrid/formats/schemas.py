"""JSON Schemas of the config, a suite and a record. schemas/ holds their text."""

import json
from typing import Any

from benchgrid.core.cell import KEY_COLUMNS
from benchgrid.core.record import ACCURACIES, FINISHED, FORMAT, STATUSES
from benchgrid.core.record_file import FIELDS_OF_ALL, FIELDS_OF_FINISHED
from benchgrid.core.spec import LEVELS
from benchgrid.formats.config_keys import config_keys
from benchgrid.grid.config import Config
from benchgrid.grid.entry import SCOPED, Entry
from benchgrid.grid.suite import SuiteFile

Schema = dict[str, Any]
DIALECT = "https://json-schema.org/draft/2020-12/schema"
SCALAR: Schema = {"type": ["string", "number", "boolean", "null"]}
JSON_TYPES = {dict: "object", list: "array", str: "string"}


def as_people_write(schema: Any) -> Any:
    """Pydantic describes values once they are read. A list may be typed `a,b`, and a key left empty."""
    if isinstance(schema, list):
        return list(map(as_people_write, schema))
    if not isinstance(schema, dict):
        return schema
    relaxed = {key: value if key == "default" else as_people_write(value) for key, value in schema.items()}
    if isinstance(relaxed.get("title"), str):
        del relaxed["title"]
    kind = relaxed.get("type")
    if kind == "object" and "properties" in relaxed:
        relaxed["additionalProperties"] = False
    if isinstance(kind, str) and kind != "null":
        also = {"array": ["string", "number", "object"], "string": ["number", "boolean"]}
        relaxed["type"] = [kind, *also.get(kind, []), "null"]
    return relaxed


def config_schema() -> Schema:
    schema = as_people_write(Config.model_json_schema())
    del schema["required"]
    for in_percent in ("threshold", "uncertainty"):
        schema["properties"][in_percent] = {"type": ["number", "string", "null"]}
    for described in config_keys():
        schema["properties"][described.name]["description"] = described.meaning
    return schema


def suite_schema() -> Schema:
    schema, entry = (as_people_write(model.model_json_schema()) for model in (SuiteFile, Entry))
    for key in SCOPED:
        scoped = entry["properties"][key]
        entry["properties"][key] = {"anyOf": [scoped, scoped["additionalProperties"]]}
    entry["properties"]["optimizer"]["type"].append("string")
    schema["$defs"]["Entry"], reference = entry, {"$ref": "#/$defs/Entry"}
    models = {"type": "object", "minProperties": 1, "additionalProperties": {"anyOf": [reference, SCALAR]}}
    schema["properties"] |= {"defaults": reference, "models": models}
    return schema


def record_schema() -> Schema:
    def objects(**properties: Schema) -> Schema:
        return {"type": "object", "properties": properties, "required": list(properties)}

    text, number = {"type": "string"}, {"type": "number"}
    return {
        "type": "object",
        "required": ["format", "status", *FIELDS_OF_ALL],
        "properties": {
            **{
                name: {"type": JSON_TYPES[kind]}
                for name, kind in (FIELDS_OF_ALL | FIELDS_OF_FINISHED).items()
            },
            "format": {"const": FORMAT},
            "status": {"enum": list(STATUSES)},
            "measure": {"enum": list(LEVELS)},
            "cell": objects(**{**dict.fromkeys(KEY_COLUMNS, text), "batch_size": {"type": "integer"}}),
            "samples_ms": {"type": "array", "items": number},
            "calls_ms": {"type": "array", "items": number},
            "warm_up": {"type": "array", "items": objects(seconds=number, compiled={"type": "boolean"})},
            "metrics": {"type": "object", "additionalProperties": SCALAR},
            "accuracy": objects(verdict={"enum": list(ACCURACIES)}, reason=text),
            "graph_breaks": {"type": "array", "items": objects(file=text, line=number, reason=text)},
            "proofs": {"additionalProperties": objects(holds={"type": ["boolean", "null"]}, seen=text)},
            "pairing": objects(cell={"type": "object"}, fingerprint=text, unpaired=text, withheld=text),
            "code": {"type": "object", "additionalProperties": {"type": "array", "items": text}},
            "timed_as": text,
            "phases_s": {"type": "object", "additionalProperties": number},
            "versions": {"type": "object", "additionalProperties": text},
        },
        "if": {"properties": {"status": {"enum": list(FINISHED)}}},
        "then": {"required": list(FIELDS_OF_FINISHED)},
    }


def schema_text(kind: str) -> str:
    schema = {"config": config_schema, "suite": suite_schema, "record": record_schema}[kind]()
    schema.pop("description", None)
    return json.dumps({"$schema": DIALECT, "title": f"A benchgrid {kind}", **schema}, indent=1) + "\n"
