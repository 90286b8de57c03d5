//! Group and batch norm. See shaders/channels.wgsl. Their trials are against the same formulas as Maps and Reduces.

use super::elementwise::{map, reduce, sum_columns};
use super::launch::{Launch, THREADS, VISIT};
use super::spec::source;
use super::{Gpu, last_size, reshaped, wanted};
use crate::backend::{Array, Input, Map, Norm, Output, ReduceOp, Stream};
use crate::error::Result;
use crate::expr::{Expr, Program};
use crate::program;
use crate::tensor::{DType, Scalar};

/// As for a Reduce, these depend only on the shape.
const WANTED_GROUPS: usize = 512;
const THREAD_READS: [usize; 2] = [16, 1024];
/// With fewer elements to a statistic, dx is little but rounding error, on which no two kernels agree.
const FEWEST_ELEMENTS: usize = 8;

/// One norm of x, seen as `[examples, positions, groups, members]`.
struct Channels<'a> {
    gpu: &'a Gpu,
    norm: Norm,
    shape: [usize; 4],
    x: &'a Array,
    weight: Option<&'a Array>,
    means: &'a Array,
    inverse_stds: &'a Array,
}

/// The dims of that shape which one statistic covers, and those which one weight does.
const OVER_STATISTIC: u64 = 0b1010;
const OVER_WEIGHT: u64 = 0b0011;

impl<'a> Channels<'a> {
    fn new(gpu: &'a Gpu, norm: Norm, x: &'a Array, weight: Option<&'a Array>, statistics: [&'a Array; 2]) -> Self {
        let shape = match norm {
            Norm::Group { groups } => [x.shape()[0], x.shape()[1], groups, last_size(x) / groups],
            _ => [1, x.shape()[0], last_size(x), 1],
        };
        Channels { gpu, norm, shape, x, weight, means: statistics[0], inverse_stds: statistics[1] }
    }

    fn elements(&self) -> usize {
        self.shape[1] * self.shape[3]
    }

    fn name(&self, pass: &str) -> String {
        format!(
            "WebGPU's {} {} norm ({pass})",
            self.x.dtype(),
            if self.norm == Norm::Batch { "batch" } else { "group" }
        )
    }

    fn floats(&self, shape: &[usize]) -> Result<Array> {
        Array::empty(shape, DType::F32, self.x.device())
    }

    fn launch(&self, entry: &'static str, dy: Option<&Array>) -> Launch<'a> {
        let ([examples, positions, groups, members], source) = (self.shape, source!("channels.wgsl"));
        let mut launch = Launch::new(self.gpu, source, entry, DType::F32);
        launch.flag("IS_BACKWARD", dy.is_some()).count("positions", positions).count("channels", groups * members);
        launch.count("groups", groups).count("members", members).count("statistics", examples * groups);
        launch
    }

    /// Gives `[3, examples * bands, channels]`.
    fn summarize(&self, dy: Option<&Array>) -> Result<Array> {
        let ([examples, positions, ..], channels) = (self.shape, last_size(self.x));
        let lanes = (THREADS / channels.min(64).next_power_of_two()).min(positions.next_power_of_two());
        let blocks = examples * channels.div_ceil(THREADS / lanes);
        let reads = (positions * blocks).div_ceil(lanes * WANTED_GROUPS).clamp(THREAD_READS[0], THREAD_READS[1]);
        let bands = positions.div_ceil(lanes * reads);
        let partials = self.floats(&[3, examples * bands, channels])?;
        let mut launch = self.launch("summarize_band", dy);
        launch.read("x", self.x).read("dy", dy).write("partials", &partials).count("plane", partials.size() / 3);
        launch.read("means", dy.map(|_| self.means)).read("inverse_stds", dy.map(|_| self.inverse_stds));
        launch.count("lanes", lanes).count("bands", bands).count("band_length", lanes * reads);
        launch.work(2 * reads.min(positions) * VISIT).run_groups(blocks * bands).map(|()| partials)
    }

    /// Writes y, or with `dy` dx. Forward also writes the statistics.
    fn finish(&self, partials: &Array, pass: Pass, out: &Array) -> Result<()> {
        let (statistics, bands) = (self.means.size(), partials.shape()[1] / self.shape[0]);
        let (notes, summaries) = (self.floats(&[statistics, 2])?, bands * self.shape[3]);
        let lanes = summaries.div_ceil(4).next_power_of_two().min(THREADS);
        let Pass { dy, bias, variances, eps } = pass;
        let if_forward = |array| dy.is_none().then_some(array);

        let mut merge = self.launch("merge_bands", dy);
        merge.read("partials", partials).count("plane", partials.size() / 3).count("bands", bands);
        merge.read("x", if_forward(self.x)).read("weight", dy.and(self.weight)).real("eps", eps);
        merge.write("means", if_forward(self.means)).write("inverse_stds", if_forward(self.inverse_stds));
        merge.write("variances", variances).write("notes", &notes).count("lanes", lanes);
        merge.work(3 * summaries.div_ceil(lanes) * VISIT).run_groups(statistics.div_ceil(THREADS / lanes))?;

        let mut write = self.launch("write_result", dy);
        write.read("x", self.x).read("dy", dy).read("weight", self.weight).read("bias", bias).read("notes", &notes);
        write.read("means", self.means).read("inverse_stds", self.inverse_stds);
        write.write("out", out).run_each(out.size())
    }

    fn backward(&self, dy: &Array, outputs: &[Output]) -> Result<()> {
        let partials = self.summarize(Some(dy))?;
        if let Some(dx) = outputs[0] {
            self.finish(&partials, Pass { dy: Some(dy), ..Pass::default() }, dx)?;
        }
        for (plane, gradient) in [(1, outputs[1]), (0, outputs[2])] {
            gradient.map_or(Ok(()), |sums| {
                sum_columns(self.gpu, &partials.view(partials.layout().select(0, plane)), sums)
            })?;
        }
        Ok(())
    }
}

/// What one direction has and the other lacks.
#[derive(Default)]
struct Pass<'a> {
    dy: Option<&'a Array>,
    bias: Option<&'a Array>,
    variances: Option<&'a Array>,
    eps: f64,
}

/// The plain kernels.
impl Channels<'_> {
    fn per_element(&self, x: &Array) -> Array {
        reshaped(x, &self.shape)
    }

    fn per_statistic(&self, x: &Array) -> Array {
        reshaped(x, &[self.shape[0], 1, self.shape[2], 1])
    }

    fn per_channel(&self, x: &Array) -> Array {
        reshaped(x, &[1, 1, self.shape[2], self.shape[3]])
    }

    fn compute(&self, program: &'static Program, inputs: &[Input], output: &Array) -> Result<()> {
        map(self.gpu, &Map::new(program, DType::F32), inputs, &[Some(output)])
    }

    /// The mean of a program's result for each statistic.
    fn average(&self, program: &'static Program, inputs: &[Input]) -> Result<Array> {
        let sums = self.per_statistic(&self.floats(self.means.shape())?);
        reduce(self.gpu, &Map::new(program, DType::F32), ReduceOp::Sum, OVER_STATISTIC, inputs, &sums)?;
        self.compute(program!(|sum, count| [sum / count]), &[(&sums).into(), number(self.elements() as f64)], &sums)?;
        Ok(sums)
    }

    fn forward_plainly(&self, pass: &Pass, y: &Array) -> Result<()> {
        let [x, y] = &[self.x, y].map(|x| self.per_element(x));
        let [means, inverse_stds] = &[self.means, self.inverse_stds].map(|x| self.per_statistic(x));
        let [weight, bias] = [self.weight, pass.bias].map(|x| x.map(|x| self.per_channel(x)));
        let rough = &self.average(program!(|x| [x.into()]), &[x.into()])?;
        let rest = &self.average(program!(|x, rough| [x - rough]), &[x, rough].map(Input::Array))?;
        let squares = program!(|x, rough, rest| [(x - rough - rest).square()]);
        let variances = &self.average(squares, &[x, rough, rest].map(Input::Array))?;
        self.compute(program!(|rough, rest| [rough + rest]), &[rough, rest].map(Input::Array), means)?;
        let inverse_std = program!(|variance, eps| [1.0 / (variance + eps).sqrt()]);
        self.compute(inverse_std, &[variances.into(), number(pass.eps)], inverse_stds)?;
        if let Some(wanted) = pass.variances {
            self.compute(program!(|x| [x.into()]), &[variances.into()], &self.per_statistic(wanted))?;
        }
        let result = program!(|x, rough, rest, scale, weight, bias| [(x - rough - rest) * scale * weight + bias]);
        let inputs = [x.into(), rough.into(), rest.into(), inverse_stds.into(), or_one(&weight), bias.as_ref().into()];
        self.compute(result, &inputs, y)
    }

    fn backward_plainly(&self, dy: &Array, outputs: &[Output]) -> Result<()> {
        let [dy, x] = &[dy, self.x].map(|x| self.per_element(x));
        let [means, inverse_stds] = &[self.means, self.inverse_stds].map(|x| self.per_statistic(x));
        let weight = self.weight.map(|weight| self.per_channel(weight));
        let inputs = [dy.into(), x.into(), means.into(), inverse_stds.into(), or_one(&weight)];
        if let Some(dx) = outputs[0] {
            let g_mean = &self.average(program!(|dy, weight| [dy * weight]), &[inputs[0], inputs[4]])?;
            let gx = program!(|dy, x, mean, scale, weight| [dy * weight * ((x - mean) * scale)]);
            let gx_mean = &self.average(gx, &inputs)?;
            let slope = program!(|dy, x, mean, scale, weight, g_mean, gx_mean| {
                [(dy * weight - g_mean - (x - mean) * scale * gx_mean) * scale]
            });
            self.compute(slope, &[&inputs[..], &[g_mean.into(), gx_mean.into()]].concat(), &self.per_element(dx))?;
        }
        if let Some(dweight) = outputs[1] {
            let terms = Map::new(program!(|dy, x, mean, scale| [dy * ((x - mean) * scale)]), DType::F32);
            reduce(self.gpu, &terms, ReduceOp::Sum, OVER_WEIGHT, &inputs[..4], &self.per_channel(dweight))?;
        }
        outputs[2].map_or(Ok(()), |dbias| sum_columns(self.gpu, dy, dbias))
    }
}

fn number(value: f64) -> Input<'static> {
    Input::Scalar(Scalar::Number(value))
}

fn or_one(weight: &Option<Array>) -> Input<'_> {
    weight.as_ref().map_or(number(1.0), Input::Array)
}

pub fn norm(gpu: &Gpu, norm: Norm, eps: f64, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let [y, means, inverse_stds] = [0, 1, 2].map(|index| wanted(outputs, index));
    let channels = Channels::new(gpu, norm, inputs[0].array(), inputs[1].as_array(), [means, inverse_stds]);
    let pass = || Pass { dy: None, bias: inputs[2].as_array(), variances: outputs.get(3).copied().flatten(), eps };
    let plain = || channels.forward_plainly(&pass(), y);
    if channels.elements() < FEWEST_ELEMENTS {
        return plain();
    }
    // y shows any error in the statistics, and a mean near 0 would be mostly rounding.
    let fused = || channels.finish(&channels.summarize(None)?, pass(), y);
    gpu.run_checked(&channels.name("forward"), &[Some(y)], &fused, &plain)
}

pub fn norm_backward(gpu: &Gpu, norm: Norm, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let [dy, x, means, inverse_stds] = [0, 1, 3, 4].map(|index| inputs[index].array());
    let channels = Channels::new(gpu, norm, x, inputs[2].as_array(), [means, inverse_stds]);
    let name = channels.name("backward");
    let run = |dy: &Array| {
        gpu.run_checked(&name, outputs, &|| channels.backward(dy, outputs), &|| channels.backward_plainly(dy, outputs))
    };
    if channels.elements() >= FEWEST_ELEMENTS && gpu.trials.verdict(&name).is_none() {
        // The gradient of a sum or a mean cancels to nothing here, so the trial is on a random one.
        let random = Array::empty(dy.shape(), dy.dtype(), dy.device())?;
        let draw = Map::new(Program::intern(&[Expr::random(0) - 0.25]), DType::F32);
        map(gpu, &Map { stream: Some(Stream([0, 0])), ..draw }, &[], &[Some(&random)])?;
        run(&random)?;
    }
    match gpu.trials.verdict(&name) {
        Some(true) if channels.elements() >= FEWEST_ELEMENTS => channels.backward(dy, outputs),
        _ => channels.backward_plainly(dy, outputs),
    }
}
