"""Ten nested, bounded JSON schemas, each with a request that it suits."""


def record(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def array(items, least, most):
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


def text(most):
    return {"type": "string", "maxLength": most}


def whole(least, most):
    return {"type": "integer", "minimum": least, "maximum": most}


BOOLEAN = {"type": "boolean"}
DEGREES = {"type": "number", "minimum": -90, "maximum": 90}
SCHEMAS = {
    "a person": record(name=text(24), age=whole(0, 120), home=record(city=text(20), owned=BOOLEAN)),
    "an order": record(
        id=whole(1, 9999), lines=array(record(item=text(16), count=whole(1, 9)), 1, 3)
    ),
    "a review": record(mood={"enum": ["good", "bad"]}, notes=record(pros=array(text(20), 0, 2))),
    "a meeting": record(
        when=record(day={"type": "string", "format": "date"}), who=array(text(12), 2, 3)
    ),
    "a place": record(name=text(20), at=record(latitude=DEGREES, longitude=DEGREES)),
    "a matrix": record(rows=array(array(whole(-9, 9), 2, 2), 2, 3)),
    "a contact": record(
        reach={
            "anyOf": [
                record(phone={"type": "string", "pattern": r"^\d{3}-\d{4}$"}),
                {"type": "null"},
            ]
        }
    ),
    "a journey": record(start={"$ref": "#/$defs/stop"}, end={"$ref": "#/$defs/stop"})
    | {"$defs": {"stop": record(town=text(14), hour=whole(0, 23))}},
    "a recipe": array(record(step=text(30), tools=array({"enum": ["pan", "bowl"]}, 0, 2)), 1, 2),
    "a setting": record(app=record(theme=record(dark=BOOLEAN, font=record(size=whole(8, 40))))),
}
