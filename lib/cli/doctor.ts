// `weft doctor`. It loads the addon by itself, so that it still works where importing the package would throw.

import { cpus, release } from 'node:os';
import { chooseAddon, describeMissing, findAddon, GPU_BACKENDS, type GpuBackend, ownVersion } from '../core/addons.js';
import { ownTarget } from '../core/platform.js';

export function printRow(verdict: string, subject: string, detail: string): void {
  console.log(`${verdict.padEnd(9)}${subject.padEnd(15)} ${detail}`);
}

const report = (subject: string, isFine: boolean, detail: string): void =>
  printRow(isFine ? 'ok' : 'missing', subject, detail);

/** Prints what was found, and returns whether importing the package would work. */
export function doctor(): boolean {
  const { bun, deno } = process.versions;
  const runtime = bun ? ` as Bun ${bun}` : deno ? ` as Deno ${deno}` : '';
  report('Weft', true, ownVersion());
  report(
    'Node',
    true,
    `${process.version}${runtime} on ${ownTarget()} ${release()}, ${cpus()[0]?.model ?? 'unknown CPU'}`,
  );
  try {
    return examine(process.env.WEFT_DEVICE || undefined);
  } catch (error) {
    report('Addon', false, error instanceof Error ? error.message : String(error));
    return false;
  }
}

function examine(asked: string | undefined): boolean {
  const { path, addon } = chooseAddon(asked);
  report('Addon', true, path);
  for (const { subject, isFine, detail } of addon.findings()) report(subject, isFine, detail);
  for (const [backend, title] of Object.entries(GPU_BACKENDS) as [GpuBackend, string][]) {
    const found = findAddon(backend);
    if (!found) report(`${title} addon`, false, `needed only for ${title}; ${describeMissing(backend)}`);
    else if (found !== path) report(`${title} addon`, true, `${found}; examine it with WEFT_DEVICE=${backend}`);
  }

  const device = asked ?? addon.bestDevice();
  const exists = addon.deviceNames().includes(device.replace(/:0$/, ''));
  const cause = exists ? '' : `: ${addon.deviceAbsence(device) ?? 'there is no such device'}`;
  report('Default device', exists, `${device}${asked ? ', set by WEFT_DEVICE' : ''}${cause}`);
  return exists;
}
