//! The CachedAttention kernel. See shaders/cache.wgsl.

use super::attention::Operands;
use super::launch::{Launch, VISIT};
use super::spec::{Access, ShaderSource, source};
use super::{Gpu, last_size, wanted};
use crate::backend::{Array, Attention, Input, Output};
use crate::error::Result;
use crate::tensor::DType;

const SOURCE: ShaderSource = source!("cache.wgsl", "scores.wgsl");

pub fn attend(gpu: &Gpu, scale: f64, window: usize, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let [q, k, v] = [0, 1, 2].map(|index| inputs[index].array());
    let [ends, counts, lanes, cosines, sines, bias] = [3, 4, 5, 6, 7, 8].map(|index| inputs[index].as_array());
    let [y, keys, values] = [0, 1, 2].map(|index| wanted(outputs, index));
    let (rows, time) = (k.shape()[0], k.shape()[2]);

    let texts = Array::empty(&[rows, 3], DType::I32, q.device())?;
    let mut locate = Launch::new(gpu, SOURCE, "locate_text", DType::F32);
    for (name, numbers) in [("ends", ends), ("counts", counts), ("lanes", lanes)] {
        locate.indices(name, numbers, Access::Read);
    }
    locate.count("capacity", keys.shape()[2].min(bias.map_or(usize::MAX, last_size))).count("time", time);
    locate.count("lane_count", keys.shape()[0]).indices("texts", &texts, Access::Write).may_fail().run_each(rows)?;

    let turning = |entry, x: &Array| {
        let mut launch = Launch::new(gpu, SOURCE, entry, DType::F32);
        launch.read("x", x).strides("x", Some(x)).counts("shape", [0, 1, 2, 3].map(|dim| x.shape()[dim]));
        launch.read("cosines", cosines).read("sines", sines).count("time", time).work(8 * VISIT);
        launch
    };
    let mut append = turning("append", k);
    append.read("v", v).strides("v", Some(v)).indices("texts", &texts, Access::Read);
    append.write("keys", keys).strides("keys", Some(keys)).write("values", values).run_each(k.size())?;

    let turned = cosines.map(|_| Array::empty(q.shape(), q.dtype(), q.device())).transpose()?;
    if let Some(turned) = &turned {
        turning("turn_queries", q).write("out", turned).run_each(q.size())?;
    }
    let (options, qkv) =
        (&Attention { scale, causal: true, dropout: None }, [turned.as_ref().unwrap_or(q), keys, values]);
    Operands { options, qkv, mask: bias, texts: Some((&texts, window)) }.attend(gpu, y, None)
}
