"""Schemas whose checks are costly."""

# An ordinary one. Explaining a wrong leaf costs four times more for each level above it.
EXPRESSION = {
    "oneOf": [
        *(
            {"type": "object", "properties": {"op": {"const": op}, "args": {"items": {"$ref": "#"}}}}
            for op in ("and", "or", "not")
        ),
        {"type": "string"},
    ]
}
FRACTIONS = {"items": {"not": {"enum": [n + 0.5 for n in range(200)]}}}
# Any value is checked 2**40 times.
DOUBLING = {
    "$ref": "#/$defs/0",
    "$defs": {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    | {"40": {"minimum": 0}},
}
PATTERNS = {"allOf": [{"pattern": rf"\p{{L}}{{150}}{n}"} for n in range(2000)]}
