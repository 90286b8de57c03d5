import { Adam, compile, Linear, Module, mseLoss, randn, type Tensor } from '@weft-ml/framework';
import { Tensor as OldTensor } from '@weft-ml/framework/compat';
import { GPT2, pipeline } from '@weft-ml/framework/models';

class Net extends Module {
  layer = new Linear(2, 1);

  forward(x: Tensor): Tensor {
    return this.layer.forward(x);
  }
}

const model = new Net();
new Adam(model.parameters(), { lr: 0.1 }).step();
const step = compile((x: Tensor) => mseLoss(model.forward(x), x.sum(1, true)));
export const loss: number = step(randn([4, 2])).item();
export const values: Float32Array = OldTensor.ones([2]).add(1).data.storage;
export const tokens: number[] = new GPT2({ nLayer: 1 }).generate([1]);
export async function served(): Promise<[string, Float32Array[], string]> {
  const [write, embed] = [await pipeline('text-generation', 'a'), await pipeline('feature-extraction', 'b')];
  const [group] = await (await pipeline('token-classification', 'c'))('text', { aggregationStrategy: 'simple' });
  // @ts-expect-error -- only the tasks that write have a stream
  embed.stream('text');
  return [
    await write([{ role: 'user', content: 'text' }], { maxNewTokens: 1 }),
    await embed(['text']),
    group.entity_group,
  ];
}
// @ts-expect-error -- a step takes what its function takes
step('text');
