// Batches of sequences of different lengths: padded to the longest, or packed with no padding at all.
import { cat, full, stack, Tensor } from '../core/index.js';
import { anyNumber, aTensor, check, flag, formatShape, listOf, oneOf, optional } from '../core/rules.js';
import { readOptions, sameShape, size } from '../core/rules.js';

/** The length of each sequence in a batch. */
export type Lengths = Tensor | readonly number[];

/** Step 0 of every sequence, then step 1 of those that have one, and so on, with the longest sequence first. */
export class PackedSequence {
  constructor(
    readonly data: Tensor,
    /** How many sequences have each step. */
    readonly batchSizes: readonly number[],
    /** The places in the batch of the longest sequence, the next longest and so on. Absent if they came in that order. */
    readonly sortedIndices?: readonly number[],
  ) {
    const name = 'PackedSequence';
    const [rows] = check(name, 'data', data, aTensor).shape;
    check(name, 'batchSizes', batchSizes, listOf(size));
    if (!isFalling(batchSizes) || batchSizes.length === 0 || batchSizes.reduce((a, b) => a + b) !== rows) {
      throw new Error(
        `${name}: batchSizes must never rise, and add up to ${rows} rows, got ${formatShape(batchSizes)}`,
      );
    }
    const everyPlace = Array.from({ length: batchSizes[0] }, (_, i) => i);
    check(name, 'sortedIndices', sortedIndices, {
      needs: `the numbers below ${batchSizes[0]}, in any order`,
      accepts: (v) =>
        v === undefined ||
        (Array.isArray(v) &&
          sameShape(
            v.toSorted((a, b) => a - b),
            everyPlace,
          )),
    });
  }

  /** Where each sequence of the batch comes in the order of length. */
  get unsortedIndices(): number[] | undefined {
    const ranks: number[] = [];
    this.sortedIndices?.forEach((place, rank) => (ranks[place] = rank));
    return this.sortedIndices && ranks;
  }
}

const isFalling = (numbers: readonly number[]): boolean => numbers.every((n, i) => i === 0 || n <= numbers[i - 1]);

function filler(like: Tensor, shape: number[], value: number): Tensor {
  return full(shape, value, { dtype: like.dtype, device: like.device });
}

export interface PadSequenceOptions {
  batchFirst?: boolean;
  paddingValue?: number;
  paddingSide?: 'left' | 'right';
}

/** Joins sequences of `[length, ...]` into `[longest, batch, ...]`, or with `batchFirst` `[batch, longest, ...]`. */
export function padSequence(sequences: readonly Tensor[], options?: PadSequenceOptions): Tensor {
  const { batchFirst, paddingValue, paddingSide } = readOptions<Required<PadSequenceOptions>>('padSequence', options, {
    batchFirst: [flag, false],
    paddingValue: [anyNumber, 0],
    paddingSide: [oneOf('left', 'right'), 'right'],
  });
  const shapes = shapesOf('padSequence', sequences);
  const longest = shapes.reduce((most, [length]) => Math.max(most, length), 0);
  const padded = sequences.map((sequence, i) => {
    const parts = [sequence, filler(sequence, shapes[i].with(0, longest - shapes[i][0]), paddingValue)];
    return cat(paddingSide === 'right' ? parts : parts.reverse());
  });
  return stack(padded, batchFirst ? 0 : 1);
}

function shapesOf(op: string, sequences: readonly Tensor[]): number[][] {
  const shapes = check(op, 'the sequences', sequences, listOf(aTensor)).map((sequence) => sequence.shape);
  if (shapes.length === 0) throw new Error(`${op}: needs at least one sequence, got none`);
  const odd = shapes.find((shape) => shape.length === 0 || !sameShape(shape.slice(1), shapes[0].slice(1)));
  if (!odd) return shapes;
  const got = `${formatShape(shapes[0])} and ${formatShape(odd)}`;
  throw new Error(`${op}: needs sequences of [length, ...] that differ only in length, got ${got}`);
}

/** Drops the padding of `[time, batch, ...]`. Unless `enforceSorted` is false, the longest must come first. */
export function packPaddedSequence(
  input: Tensor,
  lengths: Lengths,
  options?: { batchFirst?: boolean; enforceSorted?: boolean },
): PackedSequence {
  const op = 'packPaddedSequence';
  return pack(op, input, lengths, readOptions(op, options, { batchFirst: [flag, false], enforceSorted: [flag, true] }));
}

/** Packs sequences of `[length, ...]`. */
export function packSequence(sequences: readonly Tensor[], options?: { enforceSorted?: boolean }): PackedSequence {
  const { enforceSorted } = readOptions('packSequence', options, { enforceSorted: [flag, true] });
  const lengths = shapesOf('packSequence', sequences).map(([length]) => length);
  return pack('packSequence', padSequence(sequences), lengths, { batchFirst: false, enforceSorted });
}

/** `packPaddedSequence` on behalf of `op`. */
export function pack(
  op: string,
  input: Tensor,
  given: Lengths,
  { batchFirst, enforceSorted }: { batchFirst: boolean; enforceSorted: boolean },
): PackedSequence {
  const { shape } = check(op, 'the input', input, aTensor);
  const [time, batch] = batchFirst ? [shape[1], shape[0]] : shape;
  if (!(time > 0 && batch > 0)) throw new Error(`${op}: needs a batch of sequences, got ${formatShape(shape)}`);
  const lengths = (given instanceof Tensor ? given.toArray() : given) as number[];
  if (!listOf(size, batch).accepts(lengths) || lengths.some((length) => length > time)) {
    const got = Array.isArray(lengths) ? formatShape(lengths.map(String) as never) : String(lengths);
    throw new Error(`${op}: needs ${batch} lengths, each a whole number from 1 to ${time}, got ${got}`);
  }
  if (enforceSorted && !isFalling(lengths)) {
    throw new Error(`${op}: needs the longest first, or { enforceSorted: false }, got lengths ${formatShape(lengths)}`);
  }
  const order = lengths.map((_, i) => i).sort((a, b) => lengths[b] - lengths[a]);
  const steps = Array.from({ length: lengths[order[0]] }, (_, step) => order.filter((i) => lengths[i] > step));
  const rows = steps.flatMap((places, step) => places.map((i) => (batchFirst ? i * time + step : step * batch + i)));
  const batchSizes = steps.map((places) => places.length);
  return new PackedSequence(input.flatten(0, 1).indexSelect(0, rows), batchSizes, enforceSorted ? undefined : order);
}

export interface PadPackedOptions {
  batchFirst?: boolean;
  paddingValue?: number;
  /** Pads to this many steps rather than to the longest sequence. */
  totalLength?: number;
}

/** Undoes `packPaddedSequence`. The sequences come back in their first order. */
export function padPackedSequence(
  sequence: PackedSequence,
  options?: PadPackedOptions,
): { output: Tensor; lengths: number[] } {
  const op = 'padPackedSequence';
  check(op, 'the sequence', sequence, { needs: 'a PackedSequence', accepts: (v) => v instanceof PackedSequence });
  const { data, batchSizes, sortedIndices } = sequence;
  const settings = readOptions<PadPackedOptions>(op, options, {
    batchFirst: [flag, false],
    paddingValue: [anyNumber, 0],
    totalLength: [optional(size)],
  });
  const { batchFirst, paddingValue = 0, totalLength: time = batchSizes.length } = settings;
  if (time < batchSizes.length) {
    throw new Error(`${op}: totalLength must cover the longest sequence, ${batchSizes.length}, got ${time}`);
  }
  // Every place reads a row of the data, or the row of padding that is put after them.
  const [[batch], [count, ...features]] = [batchSizes, data.shape];
  const [rows, lengths] = [Array<number>(time * batch).fill(count), Array<number>(batch).fill(0)];
  let row = 0;
  batchSizes.forEach((active, step) => {
    for (let rank = 0; rank < active; rank++) {
      const i = sortedIndices?.[rank] ?? rank;
      rows[batchFirst ? i * time + step : step * batch + i] = row++;
      lengths[i]++;
    }
  });
  const table = cat([data, filler(data, [1, ...features], paddingValue)]);
  return { output: table.indexSelect(0, rows).unflatten(0, batchFirst ? [batch, time] : [time, batch]), lengths };
}
