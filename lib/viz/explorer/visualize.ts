// Writes the explorer: one HTML file that holds the model's numbers and the script that draws them.

import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { library } from '../../core/lazy.js';
import { flag, optional, readOptions, text, unchecked } from '../../core/rules.js';
import { check, checkPath, type FilePath } from '../../io/checks.js';
import { Module } from '../../nn/module.js';
import { escapeXml, writeOutput } from '../output.js';
import { describeNetwork } from './network.js';
import { showDetails } from './page/details.js';
import { layOut } from './page/layout.js';
import { runExplorer } from './page/main.js';
import { BODY, STYLE } from './page/markup.js';
import { makePainter } from './page/painter.js';

export interface VisualizeOptions {
  /** Default `model.html`. */
  path?: FilePath;
  /** Whether to open it in the browser. By default it does when run from a terminal on a desktop. */
  open?: boolean;
  /** By default the model's class. */
  title?: string;
}

const OP = 'visualize';

function hasDesktop(): boolean {
  const { env, platform } = process;
  return platform === 'darwin' || platform === 'win32' || Boolean(env.DISPLAY || env.WAYLAND_DISPLAY);
}

/** It runs no shell, so the path stays text. A missing browser is not an error. */
function openInBrowser(path: string): void {
  const opener =
    ({ darwin: 'open', win32: 'explorer.exe' } as Partial<Record<string, string>>)[process.platform] ?? 'xdg-open';
  const child = library('node:child_process').spawn(opener, [pathToFileURL(resolve(path)).href], {
    stdio: 'ignore',
    detached: true,
  });
  child.on('error', () => {}).unref();
}

/** Writes a page with every neuron and connection of `model`, and returns its path. It needs no network. */
export function visualize(model: Module, options?: VisualizeOptions): string {
  check((model as unknown) instanceof Module, OP, 'needs a Module', model);
  const settings = readOptions<VisualizeOptions>(OP, options, {
    path: [unchecked, 'model.html'],
    open: [flag, hasDesktop() && process.stdout.isTTY === true],
    title: [optional(text)],
  });
  const [path, network] = [checkPath(OP, settings.path!), describeNetwork(model)];
  network.title = settings.title ?? network.title;
  // With no `<` in it, nothing can end the script early.
  const json = JSON.stringify(network).replaceAll('<', '\\u003c');
  const page = `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>${escapeXml(network.title)}</title>
<style>${STYLE}</style>
${BODY}
<script type="application/json" id="network">${json}</script>
<script>(${runExplorer})(${layOut}, ${makePainter}, ${showDetails});</script>
</html>
`;
  writeOutput(OP, path, page);
  if (settings.open) openInBrowser(path);
  return path;
}
