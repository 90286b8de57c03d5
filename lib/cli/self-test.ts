// `weft doctor --test`: runs every family of kernels on the GPU and on the CPU, and prints a report for a bug.

import { setImmediate } from 'node:timers/promises';
import { suiteCases } from '../backend/suite-cases.js';
import { checkCases } from '../backend/suite.js';
import { defaultDevice } from '../core/index.js';
import { printRow } from './doctor.js';
import { modelCases } from './self-test-cases.js';

const MOST_FAILURES_SHOWN = 5;

/** Returns whether all is well. */
export async function selfTest(): Promise<boolean> {
  const device = defaultDevice();
  if (device.type === 'cpu') {
    console.log('\nThere is no GPU to test: the default device is the CPU. WEFT_DEVICE names another.');
    return false;
  }
  console.log(`\nValues and gradients on ${device}, against the CPU's:`);
  // A fast path that is turned off gives right results, so only its warning shows the fault.
  const warnings: string[] = [];
  process.removeAllListeners('warning').on('warning', ({ message }) => warnings.push(message));

  let faults = 0;
  const basics = suiteCases();
  for (const [family, cases] of Object.entries({ ...basics, ...modelCases() })) {
    const start = performance.now();
    const { passed, failures } = checkCases(cases, device, family in basics ? [false, true] : [false]);
    await setImmediate();
    const problems = failures.map(({ name, problem }) => `${name}: ${problem}`);
    const [turnedOff, notes] = [true, false].map((is) =>
      warnings.filter((text) => text.includes('is turned off') === is),
    );
    warnings.length = 0;
    problems.push(...turnedOff);
    faults += problems.length;
    const seconds = ((performance.now() - start) / 1000).toFixed(1);
    printRow(
      problems.length > 0 ? 'FAILED' : 'ok',
      family,
      `${passed} of ${passed + failures.length} agree, in ${seconds} s`,
    );
    for (const text of [...problems.slice(0, MOST_FAILURES_SHOWN), ...notes]) printRow('', '', text);
  }
  const advice = 'Please paste all of this into a bug report. Until it is mended, WEFT_DEVICE=cpu avoids the GPU.';
  console.log(faults === 0 ? '\nAll agree.' : `\n${faults} failed. ${advice}`);
  return faults === 0;
}
