// The last stage of a tokenizer: truncating one text or a pair, and adding the special tokens around them.

import type { Span } from './aligned.js';
import { unsupported, type PostProcessorJson, type TemplateItem } from './definition.js';
import type { Tokens } from './segmenter.js';

/** Everything that is known of each token of one input. */
export interface Encoding {
  inputIds: number[];
  tokenTypeIds: number[];
  /** 0 for the first text, 1 for the second, and null for a special token that was added around them. */
  sequenceIds: (number | null)[];
  /** The index of the token's word in its text. */
  wordIds: (number | null)[];
  /** What `text.slice` takes to give the token's characters. `[0, 0]` for a special token that was added. */
  offsets: [start: number, end: number][];
}

export type Side = 'left' | 'right';
export type TruncationStrategy = 'longestFirst' | 'onlyFirst' | 'onlySecond';

/** A place in the model's input: for special tokens, or for the text of that index. */
export type Slot = { typeId: number } & ({ ids: number[] } | { sequence: number });

export interface PostProcessor {
  single: Slot[];
  pair: Slot[];
  /** Set if offsets leave out the spaces that a token starts or ends with. */
  trim?: { addPrefixSpace: boolean };
}

const text = (sequence: number, typeId = sequence): Slot => ({ sequence, typeId });
const special = (ids: number[], typeId = 0): Slot => ({ ids, typeId });

export function createPostProcessor(json: PostProcessorJson | null): PostProcessor {
  return { single: [text(0)], pair: [text(0), text(1)], ...settingsOf(json) };
}

function settingsOf(json: PostProcessorJson | null): Partial<PostProcessor> {
  if (!json) return {};
  switch (json.type) {
    case 'Sequence':
      return Object.assign({}, ...json.processors.map(settingsOf)) as Partial<PostProcessor>;
    case 'ByteLevel':
      return json.trim_offsets ? { trim: { addPrefixSpace: json.add_prefix_space } } : {};
    case 'BertProcessing': {
      const single = [special([json.cls[1]]), text(0), special([json.sep[1]])];
      return { single, pair: [...single, text(1), special([json.sep[1]], 1)] };
    }
    case 'RobertaProcessing': {
      const separator = special([json.sep[1]]);
      const single = [special([json.cls[1]]), text(0), separator];
      return {
        single,
        pair: [...single, separator, text(1, 0), separator],
        ...settingsOf({ ...json, type: 'ByteLevel' }),
      };
    }
    case 'TemplateProcessing': {
      const toSlot = (item: TemplateItem) =>
        'Sequence' in item
          ? text(item.Sequence.id === 'A' ? 0 : 1, item.Sequence.type_id)
          : special(json.special_tokens[item.SpecialToken.id].ids, item.SpecialToken.type_id);
      return { single: json.single.map(toSlot), pair: json.pair.map(toSlot) };
    }
    default:
      throw unsupported('post-processor', json);
  }
}

/** How many tokens each of one or two texts keeps, so that they have `room` at most together. */
export function truncatedLengths(lengths: readonly number[], room: number, strategy: TruncationStrategy): number[] {
  const [first, second = 0] = lengths;
  if (first + second <= room) return [...lengths];
  if (strategy === 'longestFirst') {
    // The shorter text keeps up to half. Of two equally long, the second gets an odd token.
    const shorter = Math.min(first, second, Math.floor(room / 2));
    return first > second ? [room - shorter, shorter] : [shorter, room - shorter];
  }
  if (strategy === 'onlySecond' && lengths.length === 1) throw new Error("truncation 'onlySecond' needs a second text");
  const whole = strategy === 'onlyFirst' ? second : first;
  if (whole >= room) {
    throw new Error(`with truncation '${strategy}' the other text must have fewer than ${room} tokens, got ${whole}`);
  }
  return strategy === 'onlyFirst' ? [room - whole, whole] : [whole, room - whole];
}

export function sliceTokens({ ids, offsets, wordIds }: Tokens, start: number, end: number): Tokens {
  return { ids: ids.slice(start, end), offsets: offsets.slice(start, end), wordIds: wordIds.slice(start, end) };
}

/** Leaves out of a token's span in `text` the spaces at its ends, which byte-level vocabularies spell Ġ. */
export function trimOffsets(text: string, token: string, [start, end]: Span, keepsOneSpace: boolean): Span {
  const countSpaces = (characters: string[]) => characters.join('').search(/[^Ġ\s]|$/);
  const [leading, trailing] = [countSpaces([...token]), countSpaces([...token].reverse())];
  const characters = [...text.slice(start, end)];
  const skipped = keepsOneSpace && leading === 1 ? 0 : leading;
  const lengthOfFirst = (count: number) => characters.slice(0, count).join('').length;
  return [start + lengthOfFirst(skipped), start + lengthOfFirst(Math.max(characters.length - trailing, skipped))];
}

/** Fills the slots. `sequenceIds`, `wordIds` and `offsets` mean something only if the texts have offsets. */
export function assemble(slots: readonly Slot[], texts: readonly Tokens[]): Encoding {
  const parts = slots.map((slot): Encoding => {
    const ids = 'ids' in slot ? slot.ids : texts[slot.sequence].ids;
    const tokenTypeIds = ids.map(() => slot.typeId);
    if ('ids' in slot) {
      const none = ids.map(() => null);
      return { inputIds: ids, tokenTypeIds, sequenceIds: none, wordIds: none, offsets: ids.map(() => [0, 0]) };
    }
    const { wordIds, offsets } = texts[slot.sequence];
    return { inputIds: ids, tokenTypeIds, sequenceIds: wordIds.map(() => slot.sequence), wordIds, offsets };
  });
  const join = <Key extends keyof Encoding>(key: Key) =>
    ([] as unknown[]).concat(...parts.map((part) => part[key])) as Encoding[Key];
  return {
    inputIds: join('inputIds'),
    tokenTypeIds: join('tokenTypeIds'),
    sequenceIds: join('sequenceIds'),
    wordIds: join('wordIds'),
    offsets: join('offsets'),
  };
}
