// `weft doctor`. It loads the addon by itself, so that it still works where importing the package would throw.

import { cpus } from 'node:os';
import { chooseAddon, describeMissing, findAddon, GPU_BACKENDS, type GpuBackend } from '../core/addons.js';

function report(subject: string, isFine: boolean, detail: string): void {
  console.log(`${(isFine ? 'ok' : 'missing').padEnd(9)}${subject.padEnd(16)}${detail}`);
}

/** Prints what was found, and returns whether importing the package would work. */
export function doctor(): boolean {
  report(
    'Node',
    true,
    `${process.version} on ${process.platform}-${process.arch}, ${cpus()[0]?.model ?? 'unknown CPU'}`,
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
