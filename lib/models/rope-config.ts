// The settings of rotary positions, and the two ways that config.json spells them.

import { check, flag, listOf, nonNegative, oneOf, optional, positive, readOptions } from '../core/rules.js';
import { record, text, type Schema } from '../core/rules.js';
import { fromJson, refuseUnsupported, toJson, type Json } from './config.js';

/** Slows the turning, so that a model reads longer texts than it was first trained on. */
export type RopeScaling =
  | { ropeType: 'linear'; factor: number }
  | { ropeType: 'dynamic'; factor: number }
  | {
      ropeType: 'llama3';
      factor: number;
      lowFreqFactor: number;
      highFreqFactor: number;
      originalMaxPositionEmbeddings: number;
    }
  | {
      ropeType: 'yarn';
      factor: number;
      originalMaxPositionEmbeddings: number;
      attentionFactor?: number;
      betaFast?: number;
      betaSlow?: number;
      mscale?: number;
      mscaleAllDim?: number;
      truncate?: boolean;
    }
  | {
      ropeType: 'longrope';
      /** One for each pair of features. The long ones serve once a text outgrows the original length. */
      shortFactor: readonly number[];
      longFactor: readonly number[];
      originalMaxPositionEmbeddings: number;
      factor?: number;
      attentionFactor?: number;
    };

const [needed, mayHave] = [[positive], [optional(positive)]] as const;

/** The settings that each type of scaling has. */
const SETTINGS = new Map<unknown, Schema<Json>>([
  ['linear', { factor: needed }],
  ['dynamic', { factor: needed }],
  ['llama3', { factor: needed, lowFreqFactor: needed, highFreqFactor: needed, originalMaxPositionEmbeddings: needed }],
  [
    'yarn',
    {
      factor: needed,
      originalMaxPositionEmbeddings: needed,
      attentionFactor: mayHave,
      betaFast: mayHave,
      betaSlow: mayHave,
      mscale: [optional(nonNegative)],
      mscaleAllDim: [optional(nonNegative)],
      truncate: [optional(flag)],
    },
  ],
  [
    'longrope',
    {
      shortFactor: [listOf(positive)],
      longFactor: [listOf(positive)],
      originalMaxPositionEmbeddings: needed,
      factor: mayHave,
      attentionFactor: mayHave,
    },
  ],
]);

function schemaOf(ropeType: unknown): Schema<Json> {
  return { ropeType: [text], ...SETTINGS.get(ropeType) };
}

export function checkRopeScaling(name: string, given: RopeScaling, headDim: number): RopeScaling {
  const op = `${name}: ropeScaling`;
  check(op, 'ropeType', given.ropeType, oneOf(...SETTINGS.keys()));
  const scaling = readOptions<Json>(op, given, schemaOf(given.ropeType)) as RopeScaling;
  if (scaling.ropeType === 'llama3' && scaling.highFreqFactor <= scaling.lowFreqFactor) {
    const got = `${scaling.highFreqFactor} and ${scaling.lowFreqFactor}`;
    throw new Error(`${op}: highFreqFactor must be above lowFreqFactor, got ${got}`);
  }
  if (scaling.ropeType === 'longrope') {
    for (const key of ['shortFactor', 'longFactor'] as const)
      check(op, key, scaling[key], listOf(positive, headDim / 2));
  }
  return scaling;
}

/** The entries `rope_theta` and `rope_scaling`. `transformers` 5 gathers the two in `rope_parameters`. */
export function readRopeJson(json: Json, given = json.rope_scaling ?? json.rope_parameters): Json {
  const entries = Object.entries(check('config.json', 'rope_parameters', given ?? {}, record) as Json);
  const rope = Object.fromEntries(entries.filter(([, value]) => value !== null));
  // Before, rope_type was also called type.
  const { rope_theta = json.rope_theta, type, rope_type = type ?? 'default' } = rope;
  refuseUnsupported({ ...json, ...rope }, { partial_rotary_factor: 1, rope_interleaved: false });
  refuseUnsupported(rope, { full_attention: null, sliding_attention: null });
  const original_max_position_embeddings =
    json.original_max_position_embeddings ?? rope.original_max_position_embeddings ?? json.max_position_embeddings;
  const scaling = fromJson({ ...rope, rope_type, original_max_position_embeddings }, schemaOf(rope_type));
  return { rope_theta, rope_scaling: rope_type === 'default' ? null : scaling };
}

/** The scaling in the older spelling, which every version of `transformers` reads. */
export function writeRopeJson(scaling: RopeScaling | null): Json {
  const replaced = { rope_parameters: undefined, original_max_position_embeddings: undefined };
  return { ...replaced, rope_scaling: scaling && toJson(scaling) };
}
