// all-MiniLM-L6-v2 beside ONNX Runtime, in float32 and in int8. Each side is timed in a process of its own.

import { execFileSync } from 'node:child_process';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import * as ml from '@weft-ml/framework';
import { AutoModel } from '@weft-ml/framework/models';
import { table, threeDigits, times } from './markdown.js';
import { installPeer } from './peers.js';

const ONNX_FILES = { float32: 'onnx/model.onnx', int8: 'onnx/model_quantized.onnx' };
type Precision = keyof typeof ONNX_FILES;
/** One query, and a batch of passages. */
const SHAPES = [
  [1, 16],
  [32, 128],
];
const WARM_UP_CALLS = 4;

/** Makes a function that encodes the ids. */
type Encoder = (ids: ml.Tensor) => () => unknown;

async function weft(precision: Precision, compiled: boolean): Promise<Encoder> {
  const quantize = precision === 'int8' ? precision : undefined;
  const model = await AutoModel.fromPretrained('sentence-transformers/all-MiniLM-L6-v2', { quantize });
  const eager = (ids: ml.Tensor, attentionMask: ml.Tensor) => ml.noGrad(() => model.forward(ids, { attentionMask }));
  return (ids) => {
    const [forward, mask] = [compiled ? ml.compile(eager) : eager, ml.onesLike(ids)];
    return () => forward(ids, mask);
  };
}

async function onnxRuntime(precision: Precision): Promise<Encoder> {
  const load = createRequire(`${installPeer('onnxruntime-node', '1')}/`);
  const { InferenceSession, Tensor }: typeof import('onnxruntime-common') = load('onnxruntime-node');
  const path = await ml.hubFile('Xenova/all-MiniLM-L6-v2', ONNX_FILES[precision]);
  const session = await InferenceSession.create(path, { intraOpNumThreads: availableParallelism() });
  return (ids) => {
    const [input_ids, attention_mask, token_type_ids] = [ids, ml.onesLike(ids), ml.zerosLike(ids)].map(
      (values) => new Tensor('int64', values.toTypedArray() as BigInt64Array, ids.shape),
    );
    return () => session.run({ input_ids, attention_mask, token_type_ids });
  };
}

const SIDES = {
  eager: (precision: Precision) => weft(precision, false),
  compiled: (precision: Precision) => weft(precision, true),
  peer: onnxRuntime,
};

/** The median time of a call for each shape, in milliseconds. */
async function measure(encoder: Encoder, seconds: number): Promise<number[]> {
  const medians = [];
  for (const shape of SHAPES) {
    const [encode, calls] = [encoder(ml.randint(1000, 20000, shape)), [] as number[]];
    for (let call = 0; call < WARM_UP_CALLS; call++) await encode();
    for (const end = performance.now() + 1000 * seconds; calls.length < 3 || performance.now() < end;) {
      const began = performance.now();
      await encode();
      calls.push(performance.now() - began);
    }
    medians.push(calls.sort((a, b) => a - b)[calls.length >> 1]);
  }
  return medians;
}

const [repeats, seconds, side, precision] = process.argv.slice(2);

function race(precision: string): (string | number)[][] {
  const runs = Array.from({ length: Number(repeats) }, () =>
    Object.keys(SIDES).map((side): number[] =>
      JSON.parse(execFileSync(process.execPath, [__filename, '1', seconds, side, precision], { encoding: 'utf8' })),
    ),
  );
  return SHAPES.map((shape, index) => {
    const [eager, compiled, peer] = [0, 1, 2].map((side) => Math.min(...runs.map((run) => run[side][index])));
    const speed = times(peer / Math.min(eager, compiled));
    return [`${precision}, ${shape.join(' × ')}`, speed, ...[eager, compiled, peer].map(threeDigits)];
  });
}

if (side === undefined) {
  const header = ['MiniLM', 'Speed over ONNX Runtime', 'Weft, ms', 'Weft compiled, ms', 'ONNX Runtime, ms'];
  console.log(table(header, Object.keys(ONNX_FILES).flatMap(race)));
} else {
  void SIDES[side as keyof typeof SIDES](precision as Precision)
    .then((encoder) => measure(encoder, Number(seconds)))
    .then((medians) => console.log(JSON.stringify(medians)));
}
