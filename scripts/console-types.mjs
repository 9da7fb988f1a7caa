// Prints the admin API as TypeScript declarations, in Protobuf's standard JSON form, so that the
// console's modules are checked against it. It reads `buf build proto -o -#format=json`.

import { readFileSync } from "node:fs";

const files = JSON.parse(readFileSync(0, "utf8")).file;
const nameOf = (path) => path.replace(".tidegate.admin.v1.", "").replaceAll(".", "_");

function typeOf(field) {
  if (field.typeName) return nameOf(field.typeName);
  if (field.type === "TYPE_BOOL") return "boolean";
  return /64|STRING|BYTES/.test(field.type) ? "string" : "number";
}

function declareMessage(message, prefix = "") {
  const [name, nested] = [prefix + message.name, message.nestedType ?? []];
  const fields = (message.field ?? []).map((field) => {
    const entry = nested.find(
      (it) => it.options?.mapEntry && typeOf(field) === `${name}_${it.name}`,
    );
    if (entry) return `${field.jsonName}: { [key: string]: ${typeOf(entry.field[1])} };`;
    if (field.label === "LABEL_REPEATED") return `${field.jsonName}: ${typeOf(field)}[];`;
    const mayBeAbsent = field.type === "TYPE_MESSAGE" || field.oneofIndex !== undefined;
    return `${field.jsonName}${mayBeAbsent ? "?" : ""}: ${typeOf(field)};`;
  });
  const inner = nested.flatMap((it) => declareMessage(it, `${name}_`));
  return [`interface ${name} { ${fields.join(" ")} }`, ...inner];
}

const declareEnum = ({ name, value }) =>
  `type ${name} = ${value.map((it) => `"${it.name}"`).join(" | ")};`;

const declareCalls = (service) =>
  service.method.map(({ name, inputType, outputType, serverStreaming }) => {
    const reply = nameOf(outputType) + (serverStreaming ? "[]" : "");
    return `interface Calls { "${service.name}/${name}": [${nameOf(inputType)}, ${reply}] }`;
  });

const declarations = files.flatMap((file) => [
  ...(file.enumType ?? []).map(declareEnum),
  ...(file.messageType ?? []).flatMap((it) => declareMessage(it)),
  ...(file.service ?? []).flatMap(declareCalls),
]);
console.log(`declare namespace Api {
type Sparse<T> = T extends (infer Item)[] ? Sparse<Item>[] : { [Key in keyof T]?: Sparse<T[Key]> };
${declarations.join("\n")}
}`);
