// Which launcher started this process, by the variables that each of them sets.

import { describeValue } from '../core/options.js';

/** Some launchers leave it to the library to tell the size or the rank. */
export interface MpiLaunch {
  by: 'mpi';
  libraries: string[];
  size?: number;
  rank?: number;
  /** The number of ranks on this machine. */
  localSize?: number;
}

export type Launch =
  { by: 'nobody' } | MpiLaunch | { by: 'torchrun'; size: number; rank: number; host: string; port: number };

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

const EITHER = [...OPEN_MPI, ...MPICH];

/** The variables that hold the size and the rank. An mpirun inside a scheduler's job inherits the scheduler's, so it comes first. */
const MPI_LAUNCHERS: { size?: string; rank?: string; localSize?: string; libraries: string[] }[] = [
  { size: 'OMPI_COMM_WORLD_SIZE', rank: 'OMPI_COMM_WORLD_RANK', libraries: OPEN_MPI },
  { size: 'PMI_SIZE', rank: 'PMI_RANK', libraries: MPICH },
  // MVAPICH's mpirun_rsh.
  { size: 'MV2_COMM_WORLD_SIZE', rank: 'MV2_COMM_WORLD_RANK', libraries: MPICH },
  // MPICH's mpirun with -pmi-port.
  { rank: 'PMI_ID', localSize: 'MPI_LOCALNRANKS', libraries: MPICH },
  // A batch script has SLURM_NTASKS too, but only the tasks that srun starts have a step.
  { size: 'SLURM_STEP_NUM_TASKS', libraries: EITHER },
  // prterun, jsrun and others that speak PMIx.
  { rank: 'PMIX_RANK', libraries: EITHER },
  // Cray's mpiexec and aprun.
  { rank: 'PALS_RANKID', libraries: MPICH },
  { rank: 'ALPS_APP_PE', libraries: MPICH },
];

function findMpiLaunch(): MpiLaunch | undefined {
  const { env } = process;
  const read = (name: string | undefined, least: number): number | undefined =>
    name && env[name] ? whole(name, least, MOST_RANKS) : undefined;
  const launcher = MPI_LAUNCHERS.find(({ size, rank }) => [size, rank].some((name) => name && env[name]));
  // srun also starts single commands, such as a shell, on machines that may have no MPI.
  if (!launcher || (launcher.size === 'SLURM_STEP_NUM_TASKS' && env.SLURM_STEP_NUM_TASKS === '1')) return undefined;
  return {
    by: 'mpi',
    libraries: env.WEFT_MPI_LIBRARY ? [env.WEFT_MPI_LIBRARY] : launcher.libraries,
    size: read(launcher.size, 1),
    rank: read(launcher.rank, 0),
    localSize: read(launcher.localSize, 1),
  };
}

/** torchrun may itself run under srun or mpirun, once for each machine. */
function isTorchrun(mpi: MpiLaunch | undefined): boolean {
  const { WORLD_SIZE, RANK, MASTER_ADDR, TORCHELASTIC_RUN_ID } = process.env;
  if (!mpi) return Boolean(WORLD_SIZE || (RANK && MASTER_ADDR));
  // Containers often come with WORLD_SIZE=1, which must not split an MPI job into groups of one.
  return Boolean(WORLD_SIZE && (TORCHELASTIC_RUN_ID || ![1, mpi.size].includes(Number(WORLD_SIZE))));
}

export function findLaunch(): Launch {
  const { env } = process;
  const mpi = findMpiLaunch();
  if (!isTorchrun(mpi)) return mpi ?? { by: 'nobody' };
  const size = whole('WORLD_SIZE', 1, MOST_RANKS);
  if (!env.MASTER_ADDR) throw new Error("initProcessGroup: with WORLD_SIZE, MASTER_ADDR must name rank 0's machine");
  // torchrun keeps MASTER_PORT for a store of its own.
  const shift = env.TORCHELASTIC_USE_AGENT_STORE === 'True' ? 1 : 0;
  const [rank, port] = [whole('RANK', 0, size - 1), whole('MASTER_PORT', 1, 65_535 - shift) + shift];
  return { by: 'torchrun', size, rank, host: env.MASTER_ADDR, port };
}

/** A library that does not know the launcher makes each process a job of its own, and reports no error. */
export function checkSizeFound(launch: MpiLaunch, found: number): void {
  const least = Math.max((launch.rank ?? 0) + 1, launch.localSize ?? 1);
  if (launch.size === undefined ? found >= least : found === launch.size) return;
  throw new Error(
    `initProcessGroup: the launcher started ${launch.size ?? `at least ${least}`} ranks, but the MPI library found ${found}. ` +
      "Set WEFT_MPI_LIBRARY to the launcher's own library, and under Slurm give srun --mpi=pmix or --mpi=pmi2",
  );
}
