// Finds columns by name. Case counts only between names that differ in nothing else.

export class ColumnIndex {
  readonly #exact = new Map<string, number[]>();
  readonly #lowerCase = new Map<string, number[]>();

  constructor(private readonly names: readonly (string | undefined)[]) {
    const add = (map: Map<string, number[]>, key: string, index: number) =>
      map.get(key)?.push(index) ?? map.set(key, [index]);
    names.forEach((name, index) => {
      if (name === undefined) return;
      add(this.#exact, name.normalize(), index);
      add(this.#lowerCase, name.normalize().toLowerCase(), index);
    });
  }

  matches(name: string): number[] {
    const wanted = String(name).normalize();
    return this.#exact.get(wanted) ?? this.#lowerCase.get(wanted.toLowerCase()) ?? [];
  }

  /** Throws unless exactly one column has this name. */
  indexOf(name: string): number {
    const found = this.matches(name);
    if (found.length === 1) return found[0];
    if (found.length > 1)
      throw new Error(`columns ${found.map((at) => at + 1).join(' and ')} are each named '${name}'`);
    const known = this.names.filter(Boolean).map((other) => `'${other}'`);
    throw new Error(
      `no column is named '${name}'. There are ${known.slice(0, 20).join(', ') || 'none'}${known[20] ? ', ...' : ''}`,
    );
  }
}
