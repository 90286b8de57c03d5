// The texts of a categorical column, and the number that stands for each.

/** Texts that agree in this form are probably one label, typed twice. */
function looseForm(text: string): string {
  return text.normalize('NFKC').toLowerCase().replace(/\s+/g, ' ').replace(/\.$/, '');
}

export class Categories {
  readonly #codes = new Map<string, number>();
  readonly #byLooseForm = new Map<string, string>();

  /** `listed` fixes the texts and their order. Without it they are collected, and sorted at the end. */
  constructor(private readonly listed?: readonly string[]) {
    listed?.forEach((text, code) => this.#codes.set(text.normalize(), code));
  }

  /** The code of a cell, or else what is wrong with it. */
  codeOf(cell: string): number | string {
    const text = cell.normalize();
    const known = this.#codes.get(text);
    if (known !== undefined) return known;
    if (this.listed) return 'is not among the categories listed for this column';
    if (text === '') return "is empty. Fill it in, or list the column's categories with '' among them";
    const similar = this.#byLooseForm.get(looseForm(text));
    if (similar !== undefined) {
      return `is nearly ${JSON.stringify(similar)}. Spell them alike, or list the column's categories if they differ`;
    }
    this.#byLooseForm.set(looseForm(text), text);
    this.#codes.set(text, this.#codes.size);
    return this.#codes.size - 1;
  }

  /** The texts in their final order, and the final code for each that `codeOf` gave. */
  finish(): { texts: string[]; finalCodes: number[] } {
    if (this.listed) return { texts: [...this.listed], finalCodes: this.listed.map((_, code) => code) };
    const texts = [...this.#codes.keys()].sort();
    const sortedCodes = new Map(texts.map((text, code) => [text, code]));
    return { texts, finalCodes: Array.from(this.#codes.keys(), (text) => sortedCodes.get(text) as number) };
  }
}
