// RNN, LSTM and GRU: a loop over layers and directions. The loop over time is one op, in src/ops/recurrent.rs.
import { cat, linear, stack, Tensor, zeros } from '../core/index.js';
import { aTensor, check, flag, formatShape, fraction, isPlainObject, listOf, oneOf, optional } from '../core/rules.js';
import { readOptions, sameShape, size, unchecked } from '../core/rules.js';
import type { Schema } from '../core/rules.js';
import { ops } from '../core/tensor.js';
import { tracing } from '../core/tracing.js';
import { applyDropout } from './dropout.js';
import { fanInParameter } from './linear.js';
import { Module } from './module.js';
import { LAYER_SCHEMA } from './parameter.js';
import type { LayerOptions, WithDefaults } from './parameter.js';
import { pack, PackedSequence, padPackedSequence, type Lengths } from './sequences.js';

export interface RecurrentOptions extends LayerOptions {
  numLayers?: number;
  bias?: boolean;
  /** Whether the input and output are `[batch, time, features]` rather than `[time, batch, features]`. */
  batchFirst?: boolean;
  /** Dropout between layers. */
  dropout?: number;
  bidirectional?: boolean;
}

export interface RNNOptions extends RecurrentOptions {
  nonlinearity?: 'tanh' | 'relu';
}

export interface RecurrentInputs {
  /** Each sequence ends at its length: its state is the one from there, and its later outputs are zeros. */
  lengths?: Lengths;
}

/** A padded batch gives a padded output, and a packed one a packed output. */
export interface RecurrentResult<Input, State> {
  output: Input extends PackedSequence ? PackedSequence : Tensor;
  state: State;
}

/** One layer in one direction. The gates' weights are stacked, so one matmul computes all gates. */
interface CellWeights {
  input: Tensor;
  hidden: Tensor;
  inputBias?: Tensor;
  hiddenBias?: Tensor;
}

/** Runs one layer in one direction. It gives the outputs, followed by the last state. */
type Sweep = (input: Tensor, state: Tensor[], weights: CellWeights, reverse: boolean) => Tensor[];

const SCHEMA: Schema<WithDefaults<RecurrentOptions>> = {
  numLayers: [size, 1],
  bias: [flag, true],
  batchFirst: [flag, false],
  dropout: [fraction, 0],
  bidirectional: [flag, false],
  ...LAYER_SCHEMA,
};

const keyOf = (part: string, layer: number, reverse: boolean): string =>
  `${part}_l${layer}${reverse ? '_reverse' : ''}`;

/** For each direction, whether it runs from the end. */
const directionsOf = ({ bidirectional }: Recurrent): boolean[] => (bidirectional ? [false, true] : [false]);

/** A stack of recurrent layers. A cell's state is a list of tensors, of which the first is its output. */
export abstract class Recurrent extends Module {
  readonly numLayers: number;
  readonly batchFirst: boolean;
  readonly bidirectional: boolean;
  readonly dropout: number;

  protected constructor(
    protected readonly cellName: 'RNN' | 'LSTM' | 'GRU',
    gates: number,
    readonly inputSize: number,
    readonly hiddenSize: number,
    options?: RecurrentOptions,
  ) {
    super();
    check(cellName, 'inputSize', inputSize, size);
    check(cellName, 'hiddenSize', hiddenSize, size);
    const settings = readOptions(cellName, options, SCHEMA);
    this.numLayers = settings.numLayers;
    this.batchFirst = settings.batchFirst;
    this.bidirectional = settings.bidirectional;
    this.dropout = settings.dropout;

    for (let layer = 0; layer < this.numLayers; layer++) {
      const width = layer === 0 ? inputSize : hiddenSize * directionsOf(this).length;
      const columns = {
        weight_ih: [width],
        weight_hh: [hiddenSize],
        ...(settings.bias && { bias_ih: [], bias_hh: [] }),
      };
      for (const reverse of directionsOf(this)) {
        for (const [part, rest] of Object.entries(columns)) {
          const key = keyOf(part, layer, reverse);
          const value = this.register(key, fanInParameter([gates * hiddenSize, ...rest], hiddenSize, settings));
          Object.defineProperty(this, key, { value, configurable: true });
        }
      }
    }
  }

  /**
   * One time step, given what the input and the previous output each add to the gates. A subclass that overrides it is
   * run a step at a time.
   */
  protected cell(fromInput: Tensor, fromHidden: Tensor, state: Tensor[]): Tensor[] {
    return ops.recurrentStep(this.cellName === 'LSTM' ? 'lstm' : 'gru', fromInput, fromHidden, state);
  }

  /** @internal Which of the usual cells it has, unless a subclass gives it its own. */
  protected get usualCell(): 'lstm' | 'gru' | 'tanh' | 'relu' | undefined {
    return this.cell !== Recurrent.prototype.cell ? undefined : this.cellName === 'LSTM' ? 'lstm' : 'gru';
  }

  /** Runs the whole stack. `initial` has an entry for each part of the state; an undefined one starts at zero. */
  protected run<Input extends Tensor | PackedSequence>(
    input: Input,
    initial: readonly (Tensor | undefined)[],
    inputs?: RecurrentInputs,
  ): RecurrentResult<Input, Tensor[]>;
  protected run(input: Tensor | PackedSequence, initial: readonly (Tensor | undefined)[], inputs?: RecurrentInputs) {
    const { cellName: name, batchFirst } = this;
    const { lengths } = readOptions<RecurrentInputs>(name, inputs, { lengths: [unchecked] });
    if (input instanceof PackedSequence) {
      if (lengths !== undefined) throw new Error(`${name}: a PackedSequence has its own lengths, got others too`);
      return this.runPacked(input, initial);
    }
    const shape = check(name, 'the input', input, aTensor).shape;
    const leading = shape.slice(0, -1);
    const [time, ...batch] = batchFirst ? leading.reverse() : leading;
    if (!(time > 0) || batch.length > 1 || shape.at(-1) !== this.inputSize) {
      const needs = `[${batchFirst ? 'batch, time' : 'time, batch'}, ${this.inputSize}] or [time, ${this.inputSize}]`;
      throw new Error(`${name}: needs an input of ${needs} with at least one step, got ${formatShape(shape)}`);
    }
    // ONNX's layers take the lengths as they are, so an export need not read them.
    const ends =
      lengths instanceof Tensor && batch.length > 0 && tracing.exporter && this.usualCell ? lengths : undefined;
    if (lengths !== undefined && !ends) {
      if (batch.length === 0)
        throw new Error(`${name}: lengths are for a batch, got an input of ${formatShape(shape)}`);
      const { output, state } = this.runPacked(
        pack(name, input, lengths, { batchFirst, enforceSorted: false }),
        initial,
      );
      return { output: padPackedSequence(output, { batchFirst, totalLength: time }).output, state };
    }
    const swapped = (x: Tensor): Tensor => (batchFirst && x.dims === 3 ? x.transpose(0, 1) : x);
    return this.overLayers(input, this.startingState(input, batch, initial), (x, state, weights, reverse) => {
      // The input's projection does not depend on the state, so one matmul computes it for all time steps.
      const fromInput = linear(swapped(x).contiguous(), weights.input, weights.inputBias);
      const [output, ...final] = this.overTime(fromInput, state, weights, reverse, ends);
      return [swapped(output), ...final];
    });
  }

  private runPacked(input: PackedSequence, initial: readonly (Tensor | undefined)[]) {
    const { data, batchSizes, sortedIndices, unsortedIndices } = input;
    if (data.dims !== 2 || data.shape[1] !== this.inputSize) {
      throw new Error(
        `${this.cellName}: needs packed steps of [${this.inputSize}], got ${formatShape(data.shape.slice(1))}`,
      );
    }
    // Between the end of one sequence and the end of the next, the batch is an ordinary dense one.
    const stretches: { steps: number; rows: number }[] = [];
    for (const rows of batchSizes) {
      if (stretches.at(-1)?.rows !== rows) stretches.push({ steps: 0, rows });
      stretches.at(-1)!.steps++;
    }
    const sweep: Sweep = (x, start, weights, reverse) => {
      const gates = linear(x, weights.input, weights.inputBias).split(stretches.map(({ steps, rows }) => steps * rows));
      const [outputs, order]: [Tensor[], number[]] = [[], [...stretches.keys()]];
      let state = start;
      for (const i of reverse ? order.reverse() : order) {
        const { steps, rows } = stretches[i];
        const active = state.map((part) => part.narrow(0, 0, rows));
        const [output, ...next] = this.overTime(gates[i].unflatten(0, [steps, rows]), active, weights, reverse);
        outputs[i] = output.flatten(0, 1);
        state = state.map((part, j) => cat([next[j], part.narrow(0, rows, batchSizes[0] - rows)]));
      }
      return [cat(outputs), ...state];
    };
    const reordered = (state: Tensor[], order?: readonly number[]): Tensor[] =>
      order ? state.map((part) => part.indexSelect(1, order)) : state;
    const start = reordered(this.startingState(data, [batchSizes[0]], initial), sortedIndices);
    const { output, state } = this.overLayers(data, start, sweep);
    return { output: new PackedSequence(output, batchSizes, sortedIndices), state: reordered(state, unsortedIndices) };
  }

  private overLayers(input: Tensor, start: Tensor[], sweep: Sweep): { output: Tensor; state: Tensor[] } {
    const finals: Tensor[][] = [];
    let x = input;
    for (let layer = 0; layer < this.numLayers; layer++) {
      const layerInput = layer > 0 ? applyDropout(x, this.dropout, this.training) : x;
      const outputs = directionsOf(this).map((reverse) => {
        const [input, hidden, inputBias, hiddenBias] = ['weight_ih', 'weight_hh', 'bias_ih', 'bias_hh'].map(
          (part) => Reflect.get(this, keyOf(part, layer, reverse)) as Tensor,
        );
        const state = start.map((part) => part.select(0, finals.length));
        const [output, ...final] = sweep(layerInput, state, { input, hidden, inputBias, hiddenBias }, reverse);
        finals.push(final);
        return output;
      });
      // The op gives views. Joining copies them, which the last layer needs even for one, so that it can be written to.
      x = outputs.length === 1 && layer + 1 < this.numLayers ? outputs[0] : cat(outputs, -1);
    }
    return { output: x, state: start.map((_, part) => stack(finals.map((state) => state[part]))) };
  }

  /** The outputs for a time-major sequence, followed by the last state. */
  private overTime(
    fromInput: Tensor,
    initial: Tensor[],
    weights: CellWeights,
    reverse: boolean,
    ends?: Tensor,
  ): Tensor[] {
    const [{ usualCell: kind }, { hidden, hiddenBias }] = [this, weights];
    const args = [fromInput, initial, hidden, hiddenBias, reverse] as const;
    if (kind && tracing.exporter) {
      const run = (): Tensor[] => this.overTime(fromInput, initial, weights, reverse);
      return tracing.exporter.op('recurrentLayer', [kind, ...args, ends], run) as Tensor[];
    }
    if (kind === 'lstm' || kind === 'gru') return ops.recurrentLayer(kind, ...args);
    const inOrder = (steps: Tensor[]): Tensor[] => (reverse ? steps.reverse() : steps);
    let state = initial;
    const outputs = inOrder(fromInput.unbind(0)).map((gates) => {
      state = this.cell(gates, linear(state[0], hidden, hiddenBias), state);
      return state[0];
    });
    return [stack(inOrder(outputs), 0), ...state];
  }

  private startingState(like: Tensor, batch: number[], initial: readonly (Tensor | undefined)[]): Tensor[] {
    const shape = [this.numLayers * directionsOf(this).length, ...batch, this.hiddenSize];
    return initial.map((part) => stateOrZeros(this.cellName, part, shape, like));
  }

  protected override extraRepr(): string {
    return `${this.inputSize}, ${this.hiddenSize}, numLayers: ${this.numLayers}`;
  }
}

export function stateOrZeros(owner: string, part: Tensor | undefined, shape: number[], like: Tensor): Tensor {
  if (!part) return zeros(shape, { device: like.device, dtype: like.dtype });
  if (sameShape(part.shape, shape)) return part;
  throw new Error(`${owner}: needs a state of shape ${formatShape(shape)}, got ${formatShape(part.shape)}`);
}

/** What follows a layer's input: a state, `{ lengths }`, or both. */
type AfterInput<State> = [inputs: RecurrentInputs] | [state?: State, inputs?: RecurrentInputs];

function splitArguments<State>(owner: string, rest: AfterInput<State>): [State | undefined, RecurrentInputs?] {
  const all = (isPlainObject(rest[0]) ? [undefined, ...rest] : rest) as [State | undefined, RecurrentInputs?];
  if (all.length > 2) throw new Error(`${owner}: takes only (input, state, { lengths }), got more arguments`);
  return all;
}

export const lstmState = optional(listOf(aTensor, 2));
export const nonlinearities = oneOf('tanh', 'relu');

/** Long short-term memory. Its state is `[hidden, cell]`, each `[layers × directions, batch, hiddenSize]`. */
export class LSTM extends Recurrent {
  constructor(inputSize: number, hiddenSize: number, options?: RecurrentOptions) {
    super('LSTM', 4, inputSize, hiddenSize, options);
  }

  forward(input: Tensor): RecurrentResult<Tensor, [Tensor, Tensor]>;
  // It is generic so that an override may leave this form out.
  forward<P extends PackedSequence>(input: P, state?: readonly [Tensor, Tensor]): RecurrentResult<P, [Tensor, Tensor]>;
  forward(input: Tensor, ...rest: AfterInput<readonly [Tensor, Tensor]>): RecurrentResult<Tensor, [Tensor, Tensor]>;
  forward(input: Tensor | PackedSequence, ...rest: AfterInput<readonly [Tensor, Tensor]>): object {
    const [given, inputs] = splitArguments('LSTM', rest);
    return this.run(input, check('LSTM', 'the state', given, lstmState) ?? [undefined, undefined], inputs);
  }
}

/** A stack whose state is one tensor, `[layers × directions, batch, hiddenSize]`. */
export abstract class OneStateRecurrent extends Recurrent {
  // Every stack has this form, so it can be called on an `LSTM | GRU`.
  forward(input: Tensor): RecurrentResult<Tensor, Tensor>;
  forward<P extends PackedSequence>(input: P, state?: Tensor): RecurrentResult<P, Tensor>;
  forward(input: Tensor, ...rest: AfterInput<Tensor>): RecurrentResult<Tensor, Tensor>;
  forward(input: Tensor | PackedSequence, ...rest: AfterInput<Tensor>): object {
    const [given, inputs] = splitArguments(this.cellName, rest);
    const { output, state } = this.run(input, [check(this.cellName, 'the state', given, optional(aTensor))], inputs);
    return { output, state: state[0] };
  }
}

/** Gated recurrent unit. */
export class GRU extends OneStateRecurrent {
  constructor(inputSize: number, hiddenSize: number, options?: RecurrentOptions) {
    super('GRU', 3, inputSize, hiddenSize, options);
  }
}

/** Elman's network: the next state is `tanh` or `relu` of a linear function of the input and the last one. */
export class RNN extends OneStateRecurrent {
  readonly nonlinearity: 'tanh' | 'relu';

  constructor(inputSize: number, hiddenSize: number, options?: RNNOptions) {
    const schema: Schema<WithDefaults<RNNOptions>> = { ...SCHEMA, nonlinearity: [nonlinearities, 'tanh'] };
    const { nonlinearity, ...shared } = readOptions('RNN', options, schema);
    super('RNN', 1, inputSize, hiddenSize, shared);
    this.nonlinearity = nonlinearity;
  }

  /** @internal */
  protected override get usualCell(): 'tanh' | 'relu' | undefined {
    return this.cell === RNN.prototype.cell ? this.nonlinearity : undefined;
  }

  protected override cell(fromInput: Tensor, fromHidden: Tensor): Tensor[] {
    return [fromInput.add(fromHidden)[this.nonlinearity]()];
  }
}
