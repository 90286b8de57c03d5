// Matches a state dict against a module's tensors, and finds every problem before anything is copied.
import { noGrad, Tensor } from '../core/index.js';
import { describeValue } from '../core/options.js';
import { check, flag, formatShape, readOptions, record, sameShape } from '../core/rules.js';

/** A module's parameters and buffers by key, such as `layers.0.weight`. */
export type StateDict = Record<string, Tensor>;

export interface LoadOptions {
  /** Whether a missing or unexpected key is an error. Default true. A wrong shape always is. */
  strict?: boolean;
}

/** The keys that a load without `strict` passed over. */
export interface LoadResult {
  missingKeys: string[];
  unexpectedKeys: string[];
}

interface LoadPlan extends LoadResult {
  /** For each of the module's tensors, the key and the tensor that it will be filled from. */
  sources: Map<Tensor, [key: string, source: Tensor]>;
}

const KEYS_SHOWN = 40;

export function planLoad(targets: Map<string, Tensor>, state: StateDict, options?: LoadOptions): LoadPlan {
  const { strict } = readOptions('loadStateDict', options, { strict: [flag, true] });
  check('loadStateDict', 'the state', state, record);
  const plan: LoadPlan = { missingKeys: [], unexpectedKeys: [], sources: new Map() };
  const [misshapen, unusable]: string[][] = [[], []];
  const supplied = new Set<Tensor>();

  for (const [key, source] of Object.entries(state)) {
    const target = targets.get(key);
    if (!target) {
      plan.unexpectedKeys.push(key);
      continue;
    }
    supplied.add(target);
    const twin = plan.sources.get(target);
    if (!(source instanceof Tensor)) unusable.push(`${key} must be a tensor, got ${describeValue(source)}`);
    else if (!sameShape(source.shape, target.shape)) {
      misshapen.push(`${key} needs ${formatShape(target.shape)}, got ${formatShape(source.shape)}`);
    } else if (!twin) plan.sources.set(target, [key, source.detach()]);
    else if (state[twin[0]] !== source && !sameValues(twin[1], source)) {
      unusable.push(`${twin[0]} and ${key} are one tied tensor in the module, but have different values`);
    }
  }
  for (const [key, target] of targets) {
    // A file may hold a tied weight under one key only. As in PyTorch, it may also lack batch norm's counter.
    if (!supplied.has(target) && !/(^|\.)num_batches_tracked$/.test(key)) plan.missingKeys.push(key);
  }

  const problems = [
    ...(strict ? [listed('missing keys', plan.missingKeys), listed('unexpected keys', plan.unexpectedKeys)] : []),
    listed('wrong shapes', misshapen, '; '),
    listed('unusable values', unusable, '; '),
  ].join('');
  if (problems) throw new Error(`loadStateDict: the state does not fit the module, so nothing was loaded.${problems}`);
  return plan;
}

function listed(title: string, items: string[], separator = ', '): string {
  if (items.length === 0) return '';
  const more = items.length > KEYS_SHOWN ? ` and ${items.length - KEYS_SHOWN} more` : '';
  return `\n  ${title}: ${items.slice(0, KEYS_SHOWN).join(separator)}${more}`;
}

function sameValues(a: Tensor, other: Tensor): boolean {
  return noGrad(() => {
    const b = other.to(a.device);
    return Boolean(a.eq(b).logicalOr(a.isNaN().logicalAnd(b.isNaN())).all().item());
  });
}
