// The text that one ticket writes: it grows a token at a time, and is passed on in whole characters.

import type { DecodeStream, Tokenizer } from '../text/tokenizer.js';
import type { Piece } from './protocol.js';

export class Transcript {
  text = '';
  tokens = 0;
  /** Whether it has met one of `stops`, which is not part of the text. */
  isCut = false;
  readonly #stream: DecodeStream;
  /** An end that may turn out to be the start of a stop. */
  #held = '';

  /** The text continues that of `prompt`, and so keeps a leading space. */
  constructor(
    readonly tokenizer: Tokenizer,
    prompt: readonly number[] | undefined,
    readonly stops: readonly string[],
    readonly emit: (piece: Piece) => void,
  ) {
    this.#stream = tokenizer.decodeStream({ skipSpecialTokens: true, prompt });
  }

  push(token: number): void {
    this.tokens++;
    this.#take(this.#stream.push(token));
    // A special token adds no text, and can still be a stop.
    this.isCut ||=
      this.stops.includes(this.tokenizer.idToToken(token)!) && this.tokenizer.allSpecialIds.includes(token);
    const open = this.isCut ? 0 : Math.max(0, ...this.stops.map((stop) => overlap(this.#held, stop)));
    this.#release(this.#held.length - open, token);
  }

  end(): void {
    if (!this.isCut) this.#take(this.#stream.end());
    if (this.#held !== '') this.#release(this.#held.length);
  }

  #take(text: string): void {
    this.#held += text;
    const places = this.stops.map((stop) => this.#held.indexOf(stop)).filter((place) => place >= 0);
    if (places.length > 0) [this.isCut, this.#held] = [true, this.#held.slice(0, Math.min(...places))];
  }

  #release(length: number, token?: number): void {
    const text = this.#held.slice(0, length);
    this.#held = this.#held.slice(length);
    this.text += text;
    this.emit({ text, token });
  }
}

/** The length of the longest end of `text` that `stop` starts with. */
function overlap(text: string, stop: string): number {
  let length = Math.min(text.length, stop.length);
  while (!text.endsWith(stop.slice(0, length))) length--;
  return length;
}
