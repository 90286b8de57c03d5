// The example of a back end that a user registers. It has only the required kernels.
import { tsImport } from 'tsx/esm/api';

const example = await tsImport('../../examples/shared/plain-backend.ts', import.meta.url);
export const { plainBackend } = example.default ?? example;
