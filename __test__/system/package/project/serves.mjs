import { pipeline } from '@weft-ml/framework/models';

const embed = await pipeline('feature-extraction', process.argv[2]);
console.log((await embed('warp')).length);
