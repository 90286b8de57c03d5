// Fields are in camel case, and the keys that they are saved under are PyTorch's.

/** For `stateKey`: gives each of `fields` its name in snake case, and any other field its own. */
export function snakeCaseKeys(...fields: string[]): (field: string) => string {
  const keys = new Map(fields.map((field) => [field, field.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`)]));
  return (field) => keys.get(field) ?? field;
}
