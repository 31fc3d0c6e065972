// Swagger UI fills every field of a form with an example, or with "string", and sends them all.
// So the copy of the schema that it gets shows a form's optional fields as empty text.

const FORMS = ["multipart/form-data", "application/x-www-form-urlencoded"];

function emptied({ description = "", examples, default: usual, ...field }) {
  const kinds = (field.anyOf ?? [field]).filter(({ type }) => type !== "null");
  const choices = kinds[0].type === "boolean" ? ["true", "false"] : kinds[0].enum;
  const written = (value) => `\`${typeof value === "string" ? value : JSON.stringify(value)}\``;
  const notes = [
    description,
    choices && `One of ${choices.map(written).join(", ")}.`,
    ![undefined, null, ""].includes(usual) && `Default: ${written(usual)}.`,
    examples && `Example: ${written(examples[0])}.`,
  ];
  return { type: "string", example: "", description: notes.filter(Boolean).join(" ") };
}

async function start() {
  const spec = await (await fetch("openapi.json")).json();
  for (const { requestBody } of Object.values(spec.paths).flatMap(Object.values)) {
    for (const { schema } of FORMS.map((type) => requestBody?.content[type]).filter(Boolean)) {
      for (const [name, field] of Object.entries(schema.properties)) {
        if (field.format !== "binary" && !schema.required?.includes(name))
          schema.properties[name] = emptied(field);
      }
    }
  }
  SwaggerUIBundle({ spec, dom_id: "#reference", deepLinking: true, validatorUrl: null });
}

start();
