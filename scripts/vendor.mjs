// Copies the parts that Weft uses of some large packages into dist/vendor, with their licences: 1 MB in place of 85.
// lib/core/lazy.ts loads them.

import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';

const FOLDER = 'dist/vendor';

const PARTS = {
  echarts: `
    import { LineChart, ScatterChart } from 'echarts/charts';
    import { GridComponent, LegendComponent, TitleComponent } from 'echarts/components';
    import { use } from 'echarts/core';
    import { SVGRenderer } from 'echarts/renderers';
    export { init } from 'echarts/core';
    use([SVGRenderer, LineChart, ScatterChart, GridComponent, TitleComponent, LegendComponent]);`,
  hub: `export { HUB_URL, downloadFile, getRepoFolderName, listFiles } from '@huggingface/hub';`,
  // It is small, but must be there to explain an install that is broken.
  libc: `export { familySync, versionSync } from 'detect-libc';`,
  protobufjs: `export { parse, Writer } from 'protobufjs';`,
};

function noticeOf(folder) {
  const { name, version, license } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  const files = readdirSync(folder, { recursive: true, withFileTypes: true });
  const notices = files.filter((file) => file.isFile() && /^(licen[cs]e|notice)(?!.*\.[cm]?[jt]s)/i.test(file.name));
  const texts = notices.map((file) => readFileSync(join(file.parentPath ?? file.path, file.name), 'utf8'));
  return [`== ${name} ${version} (${license})`, ...new Set(texts)].join('\n\n');
}

export async function vendor() {
  const packages = new Set();
  for (const [name, contents] of Object.entries(PARTS)) {
    const { metafile } = await build({
      stdin: { contents, resolveDir: '.' },
      outfile: `${FOLDER}/${name}.js`,
      bundle: true,
      platform: 'node',
      target: 'node20',
      // Names stay, for the sake of stack traces.
      minifySyntax: true,
      minifyWhitespace: true,
      define: { 'process.env.NODE_ENV': '"production"' },
      metafile: true,
    });
    const inputs = Object.values(metafile.outputs).flatMap((output) => Object.keys(output.inputs));
    for (const input of inputs) packages.add(/^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(input)?.[0]);
  }
  packages.delete(undefined);
  writeFileSync(`${FOLDER}/LICENSES.txt`, [...packages].sort().map(noticeOf).join('\n\n'));
}
