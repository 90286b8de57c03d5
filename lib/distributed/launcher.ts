// Which launcher started this process, by the variables that each of them sets.

import { describeValue } from '../core/options.js';

export type Launch =
  | { by: 'nobody' }
  | { by: 'mpi'; size: number; libraries: string[] }
  | { by: 'torchrun'; size: number; rank: number; host: string; port: number };

const [OPEN_MPI, MPICH] = (
  {
    darwin: [['libmpi.40.dylib'], ['libmpi.12.dylib']],
    win32: [[], ['impi.dll', 'msmpi.dll']],
  } as Partial<Record<string, string[][]>>
)[process.platform] ?? [['libmpi.so.40'], ['libmpich.so.12', 'libmpi.so.12']];

function whole(name: string, least: number, most: number): number {
  const text = process.env[name];
  const value = /^\d+$/.test(text ?? '') ? Number(text) : NaN;
  if (value >= least && value <= most) return value;
  throw new Error(
    `initProcessGroup: ${name} must be a whole number from ${least} to ${most}, got ${describeValue(text)}`,
  );
}

const MOST_RANKS = 2 ** 20;

export function findLaunch(): Launch {
  const { env } = process;
  // A batch script has SLURM_NTASKS too, but only the tasks that srun starts have a step.
  const mpiSize = ['OMPI_COMM_WORLD_SIZE', 'PMI_SIZE', 'SLURM_STEP_NUM_TASKS'].find((name) => env[name]);
  // torchrun may itself run under srun, once for each machine.
  const isTorchrun = env.WORLD_SIZE && (!mpiSize || env.TORCHELASTIC_RUN_ID || env[mpiSize] !== env.WORLD_SIZE);
  if (isTorchrun) {
    const size = whole('WORLD_SIZE', 1, MOST_RANKS);
    if (!env.MASTER_ADDR) throw new Error("initProcessGroup: with WORLD_SIZE, MASTER_ADDR must name rank 0's machine");
    // torchrun keeps MASTER_PORT for a store of its own.
    const shift = env.TORCHELASTIC_USE_AGENT_STORE === 'True' ? 1 : 0;
    const [rank, port] = [whole('RANK', 0, size - 1), whole('MASTER_PORT', 1, 65_535 - shift) + shift];
    return { by: 'torchrun', size, rank, host: env.MASTER_ADDR, port };
  }
  if (!mpiSize || (mpiSize === 'SLURM_STEP_NUM_TASKS' && env[mpiSize] === '1')) return { by: 'nobody' };
  const usual = { OMPI_COMM_WORLD_SIZE: OPEN_MPI, PMI_SIZE: MPICH }[mpiSize] ?? [...OPEN_MPI, ...MPICH];
  return {
    by: 'mpi',
    size: whole(mpiSize, 1, MOST_RANKS),
    libraries: env.WEFT_MPI_LIBRARY ? [env.WEFT_MPI_LIBRARY] : usual,
  };
}
