// Runs a command with stand-ins for NVIDIA's libraries, so that the CUDA addon computes on the host. It needs g++.
//
//   node __test__/system/cuda/emulator/emulate.mjs COMMAND [ARGUMENT...]
//
// These variables describe the machine. Those of the first group may also be changed while a program runs.
//
//   EMULATED_MEMORY_MIB      the GPU's memory (4096)
//   EMULATED_SHORTAGE        `capture` if memory runs out during one, or `graph` if it does as a graph is made
//   EMULATED_BLAS_DECLINES   1 if cuBLASLt has no algorithm for anything
//   EMULATED_BROKEN_KERNEL   the name of a kernel that does nothing
//   EMULATED_OPTIMISE        1 to compile every kernel with -O1, for large tensors
//
//   EMULATED_GPUS            how many there are (1)
//   EMULATED_CAPABILITY      their compute capability (90)
//   EMULATED_DRIVER          the version of CUDA that the driver is for (13000)
//   EMULATED_CUDNN           the version that cuDNN claims (92000)
//   EMULATED_LOG             a file that gets a line for each kernel, product, collective, graph and allocation
import { execFileSync, spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync } from 'node:fs';
import { delimiter, dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';

const SOURCES = dirname(fileURLToPath(import.meta.url));

const KERNEL_FLAGS = [
  '-std=c++17 -w -pipe -shared -nostdlib -nostdinc -fPIC -fvisibility=hidden -fno-gnu-unique',
  // Linking is a good part of a small kernel's time, and gold is the quicker.
  spawnSync('ld.gold', ['--version']).status === 0 ? '-fuse-ld=gold' : '',
  '-fno-exceptions -fno-rtti -fno-asynchronous-unwind-tables -fno-strict-aliasing -fno-math-errno -ffp-contract=off',
  // A GPU faults on a misaligned address, where the host would not.
  '-fsanitize=alignment,bounds -fsanitize-undefined-trap-on-error',
].join(' ');

/** Each library's file, with its sources. The others call the driver, so it comes first. */
const LIBRARIES = {
  'libcuda.so': ['driver', 'instructions', 'memory', 'streams', 'threads'],
  'libnvrtc.so.13': ['nvrtc'],
  'libcublasLt.so.13': ['cublaslt'],
  'libcudnn.so.9': ['cudnn'],
  'libnccl.so.2': ['nccl'],
};

/** Builds the libraries if their sources have changed. Compiled kernels are kept in the same folder. */
function build() {
  const hash = createHash('sha1');
  for (const file of readdirSync(SOURCES)) hash.update(readFileSync(join(SOURCES, file)));
  const folder = resolve(SOURCES, '../../../../out/cuda-emulator', hash.digest('hex').slice(0, 12));
  mkdirSync(folder, { recursive: true });
  for (const [name, sources] of Object.entries(LIBRARIES)) {
    const [path, unfinished] = [join(folder, name), join(folder, `${process.pid}.so`)];
    if (existsSync(path)) continue;
    const macros = {
      VERSION_MAJOR: parseInt(name.split('.').at(-1)) || 1,
      FOLDER: JSON.stringify(folder),
      COMPILER: JSON.stringify(`g++ ${KERNEL_FLAGS} -include '${join(SOURCES, 'device.h')}'`),
    };
    const flags = [
      // Fortified, longjmp refuses to change stacks.
      ...'-std=c++17 -O2 -fopenmp-simd -shared -fPIC -fno-semantic-interposition -U_FORTIFY_SOURCE'.split(' '),
      ...Object.entries(macros).map(([macro, value]) => `-D${macro}=${value}`),
      ...[`-Wl,-soname,${name}`, '-Wl,-z,nodelete', '-o', unfinished],
    ];
    const driver = name === 'libcuda.so' ? [] : [join(folder, 'libcuda.so')];
    const files = sources.map((source) => join(SOURCES, `${source}.cpp`));
    execFileSync('g++', [...flags, ...files, ...driver], { stdio: 'inherit' });
    renameSync(unfinished, path);
  }
  return folder;
}

const folder = build();
const [command, ...args] = process.argv.slice(2);
const env = {
  ...process.env,
  LD_LIBRARY_PATH: [folder, process.env.LD_LIBRARY_PATH].filter(Boolean).join(delimiter),
  WEFT_CUDA_PATH: folder,
  WEFT_CACHE_DIR: folder,
  WEFT_DEVICE: 'cuda',
  CUDA_EMULATOR: folder,
};
if (command) process.exitCode = spawnSync(command, args, { env, stdio: 'inherit' }).status ?? 1;
