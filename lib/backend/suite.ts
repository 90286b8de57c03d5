// The conformance suite for a back end's author: each case runs on the device and on the CPU, and the two must agree.

import * as weft from '../core/index.js';
import type { DeviceLike, Tensor } from '../core/index.js';
import { type Case, type Sample, suiteCases } from './suite-cases.js';

export interface BackendReport {
  /** How many cases gave the CPU's values and gradients. */
  passed: number;
  failures: { name: string; problem: string }[];
}

/** As a share of the expected value plus 1. */
const TOLERANCE = 1e-4;

function draw({ shape, dtype, count, isPositive }: Sample): Tensor {
  if (count !== undefined) return weft.randint(0, count, shape, { device: 'cpu', dtype });
  return isPositive ? weft.uniform(shape, 0.5, 2, { device: 'cpu' }) : weft.randn(shape, { device: 'cpu' });
}

/** Moves `x` with the layout made beforehand, so that no kernel of the device has a part in it. */
function placed(x: Tensor, device: DeviceLike, isStrided: boolean): Tensor {
  const reversed = x.shape.map((_, dim) => x.dims - 1 - dim);
  const turned = x.permute(reversed);
  const moved = isStrided
    ? weft
        .stack([weft.zerosLike(turned), turned], -1)
        .contiguous()
        .to(device)
        .select(-1, 1)
        .permute(reversed)
    : x.to(device);
  return moved.detach().setRequiresGrad(x.dtype === 'float32');
}

/** The result, and then each input's gradient. */
function outcome({ inputs, run }: Case, device: DeviceLike, isStrided: boolean): Tensor[] {
  weft.manualSeed(0);
  const given = inputs.map((sample) => placed(draw(sample), device, isStrided));
  const result = run(...given);
  if (!result.requiresGrad) return [result];
  result.backward({ gradient: draw({ shape: result.shape }).to(device) });
  return [result, ...given.flatMap((input) => input.grad ?? [])];
}

function assertAlike(what: string, got: Tensor, expected: Tensor, tolerance: number | undefined): void {
  const [values, wanted] = [got, expected].map((tensor) => tensor.toTypedArray());
  const typical = tolerance === undefined ? 1 : expected.detach().square().mean().sqrt().item();
  for (let i = 0; i < wanted.length; i++) {
    const [value, want] = [values[i], wanted[i]];
    const allowed = (tolerance ?? TOLERANCE) * (Math.abs(Number(want)) + typical);
    const isClose = Number.isFinite(want) && Math.abs(Number(value) - Number(want)) <= allowed;
    if (!isClose && !Object.is(value, want))
      throw new Error(`element ${i} of ${what} is ${value}, and on the CPU ${want}`);
  }
}

/** @internal Runs each case once for each of `stridings`. It leaves the random state as it was. */
export function checkCases(cases: Case[], device: DeviceLike, stridings: boolean[]): BackendReport {
  const [report, randomState]: [BackendReport, Tensor] = [{ passed: 0, failures: [] }, weft.getRngState()];
  for (const tried of cases) {
    for (const isStrided of stridings) {
      const compare = (): void => {
        const [expected, got] = ['cpu', device].map((where) => outcome(tried, where, isStrided));
        const nameOf = (i: number): string => (i === 0 ? 'the result' : `gradient ${i - 1}`);
        expected.forEach((tensor, i) => assertAlike(nameOf(i), got[i], tensor, tried.tolerance));
      };
      try {
        weft.scope(() => weft.enableGrad(compare));
        report.passed++;
      } catch (error) {
        const problem = error instanceof Error ? error.message : String(error);
        report.failures.push({ name: isStrided ? `${tried.name}, strided` : tried.name, problem });
      }
    }
  }
  weft.setRngState(randomState);
  return report;
}

/**
 * Checks a device against the CPU: every kernel, forward and backward, on contiguous and strided tensors.
 * It leaves the random state as it was.
 */
export function checkBackend(device: DeviceLike): BackendReport {
  weft.empty([0], { device });
  return checkCases(Object.values(suiteCases()).flat(), device, [false, true]);
}
