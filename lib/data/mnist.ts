// MNIST and Fashion-MNIST, which share a format and four file names.

import { statSync } from 'node:fs';
import { join } from 'node:path';
import { tensor, type DeviceLike, type Tensor } from '../core/index.js';
import { checkOptions } from '../core/options.js';
import { check, checkFlag, checkPath, errorIn, type FilePath } from '../io/checks.js';
import { saveDownload, userCache } from '../io/download.js';
import { follow } from '../io/http.js';
import { TensorDataset } from './dataset.js';
import { readIdx } from './idx.js';

export interface MnistOptions {
  /** A folder that holds the four IDX files, gzipped or not, or to download them under. Default `~/.cache/weft`. */
  root?: FilePath;
  /** Whether to download files that are missing. Default true. */
  download?: boolean;
  /** Another address to download the files from. */
  mirror?: string;
  /** For a mirror whose files differ from the publisher's: the MD5 of each, by its name with `.gz`. */
  checksums?: Record<string, string>;
  device?: DeviceLike;
}

/** Each dataset holds float32 images `[n, 1, 28, 28]` from 0 to 1, and int64 labels `[n]` that index `classes`. */
export interface MnistData {
  train: TensorDataset<[images: Tensor, labels: Tensor]>;
  test: TensorDataset<[images: Tensor, labels: Tensor]>;
  classes: string[];
}

interface DatasetInfo {
  op: string;
  /** Under the root, as torchvision has it, so that both can share one download. */
  folder: string;
  mirror: string;
  /** The publisher's MD5 of each gzipped file, in the order of FILES. */
  digests: string[];
  classes: string[];
}

const FILES = [
  'train-images-idx3-ubyte',
  'train-labels-idx1-ubyte',
  't10k-images-idx3-ubyte',
  't10k-labels-idx1-ubyte',
];
const ARCHIVES = FILES.map((name) => `${name}.gz`);

const MNIST: DatasetInfo = {
  op: 'mnist',
  folder: 'MNIST/raw',
  mirror: 'https://ossci-datasets.s3.amazonaws.com/mnist',
  digests: [
    'f68b3c2dcbeaaa9fbdd348bbdeb94873',
    'd53e105ee54ea40749a09fcbcd1e9432',
    '9fb629c4189551a2d022fa330f9573f3',
    'ec29112dd5afa0611ce80d1b7f02629c',
  ],
  classes: [...'0123456789'],
};

const FASHION_MNIST: DatasetInfo = {
  op: 'fashionMnist',
  folder: 'FashionMNIST/raw',
  mirror: 'http://fashion-mnist.s3-website.eu-central-1.amazonaws.com',
  digests: [
    '8d4fb7e6c68d591d4c3dfef9ec88bf0d',
    '25c81989df183df01b3e8a0aad5dffbe',
    'bef4ecab320f06d8554ea6380940ec79',
    'bb300cfdad3c16e7a12a480ee83cd310',
  ],
  classes: ['T-shirt/top', 'Trouser', 'Pullover', 'Dress', 'Coat', 'Sandal', 'Shirt', 'Sneaker', 'Bag', 'Ankle boot'],
};

/** Handwritten digits, by Yann LeCun, Corinna Cortes and Christopher Burges. */
export function mnist(options: MnistOptions = {}): Promise<MnistData> {
  return open(MNIST, options);
}

/** Photographs of ten kinds of clothing, by Zalando Research. */
export function fashionMnist(options: MnistOptions = {}): Promise<MnistData> {
  return open(FASHION_MNIST, options);
}

async function open(source: DatasetInfo, options: MnistOptions): Promise<MnistData> {
  const { op, classes } = source;
  checkOptions(op, options, ['root', 'download', 'mirror', 'checksums', 'device']);
  const { download = true, mirror = source.mirror, checksums = {}, device } = options;
  const root = checkPath(op, options.root ?? join(userCache(), 'weft'));
  checkFlag(op, 'download', download);
  check(typeof mirror === 'string' && /^https?:\/\//.test(mirror), op, 'mirror must be an http(s) address', mirror);
  checkOptions(`${op}: checksums`, checksums, ARCHIVES);
  const digests = ARCHIVES.map((name, index) => checksums[name] ?? source.digests[index]);
  try {
    const paths = await locate({ ...source, digests }, root, download ? mirror.replace(/\/+$/, '') : undefined);
    const train = readSplit(paths[0], paths[1], classes.length, device);
    const test = readSplit(paths[2], paths[3], classes.length, device);
    return { train, test, classes: [...classes] };
  } catch (cause) {
    throw errorIn(op, cause);
  }
}

/** The path of each of FILES, downloading from `mirror`, if there is one, those that are missing. */
async function locate(source: DatasetInfo, root: string, mirror?: string): Promise<string[]> {
  // Files directly in the root are the user's own. Missing ones are not downloaded, since they might not match.
  const ownFiles = FILES.some((name) => find(root, name));
  const folder = ownFiles ? root : join(root, source.folder);
  const paths = [];
  for (const [index, name] of FILES.entries()) {
    let path = find(folder, name);
    if (!path) {
      if (ownFiles || !mirror) throw new Error(`${root} holds neither ${name} nor ${name}.gz`);
      path = join(folder, ARCHIVES[index]);
      await fetchFile(`${mirror}/${ARCHIVES[index]}`, path, name, source.digests[index]);
    }
    paths.push(path);
  }
  return paths;
}

/** Unpacking tools turn the dash before `idx` into a dot, or put the file in a folder of its own name. */
function find(folder: string, name: string): string | undefined {
  const spellings = [name, name.replace('-idx', '.idx')].flatMap((base) => [base, `${base}.gz`]);
  const folders = [folder, join(folder, name)].filter((path) =>
    statSync(path, { throwIfNoEntry: false })?.isDirectory(),
  );
  const paths = folders.flatMap((inside) => spellings.map((spelling) => join(inside, spelling)));
  return paths.find((path) => statSync(path, { throwIfNoEntry: false })?.isFile());
}

async function fetchFile(url: string, path: string, label: string, digest: string): Promise<void> {
  try {
    const { response } = await follow(new URL(url), { headers: { 'accept-encoding': 'identity' } });
    const { ok, status, body, headers } = response;
    if (!ok || !body) throw new Error(`the server answered with status ${status}`);
    const size = Number(headers.get('content-length')) || undefined;
    await saveDownload(body, { path, label, size, checksum: { algorithm: 'md5', digest } });
  } catch (cause) {
    throw errorIn(`could not download ${url} to ${path}`, cause);
  }
}

function readSplit(imagePath: string, labelPath: string, classCount: number, device?: DeviceLike): MnistData['train'] {
  const [images, labels] = [readIdx(imagePath), readIdx(labelPath)];
  const [count, height, width] = images.shape;
  if (images.shape.length !== 3) {
    throw new Error(`${imagePath}: images need the shape [count, height, width], got [${images.shape.join(', ')}]`);
  }
  if (labels.shape.length !== 1 || labels.shape[0] !== count) {
    throw new Error(`${labelPath}: needs a label for each of ${count} images, got shape [${labels.shape.join(', ')}]`);
  }
  const bad = labels.values.findIndex((label) => label >= classCount);
  if (bad >= 0)
    throw new Error(`${labelPath}: labels must be below ${classCount}, got ${labels.values[bad]} at ${bad}`);
  return new TensorDataset(
    tensor(images.values, { shape: [count, 1, height, width], device }).div(255),
    tensor(labels.values, { dtype: 'int64', device }),
  );
}
