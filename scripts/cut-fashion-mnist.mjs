// Cuts the slice in examples/data/fashion-mnist from the full data set:
//   node scripts/cut-fashion-mnist.mjs FOLDER_OF_GZIPPED_IDX_FILES

import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';

const KEPT = { train: 4000, t10k: 1000 };
const source = process.argv[2];
if (!source) throw new Error("Give the folder that holds Fashion-MNIST's four .gz files");

for (const [split, count] of Object.entries(KEPT)) {
  for (const name of [`${split}-images-idx3-ubyte.gz`, `${split}-labels-idx1-ubyte.gz`]) {
    const bytes = gunzipSync(readFileSync(join(source, name)));
    // Byte 3 is the number of dims. Their sizes follow, and the first is the number of samples.
    const headerBytes = 4 + 4 * bytes[3];
    const sampleBytes = (bytes.length - headerBytes) / bytes.readUInt32BE(4);
    bytes.writeUInt32BE(count, 4);
    const slice = gzipSync(bytes.subarray(0, headerBytes + count * sampleBytes), { level: 9 });
    writeFileSync(new URL(`../examples/data/fashion-mnist/${name}`, import.meta.url), slice);
  }
}
