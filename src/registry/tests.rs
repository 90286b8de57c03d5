//! Tests that call ops by name. One replays through a back end that captures, held against eager runs.
//! Everything else is tested from TypeScript.

use crate::autograd::Tensor;
use crate::autograd::copy::to_vec;
use crate::backend::cpu::Cpu;
use crate::backend::{Array, Backend, Buffer, Captured, Device, Input, Kernel, Output, Storage, Stream};
use crate::compile::{Plan, recorder};
use crate::error::Result;
use crate::ops::argument::Value;
use crate::ops::definition::Returned;
use crate::ops::random;
use crate::tensor::{DType, Scalar};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// As on a GPU, a stored launch holds bare addresses.
struct Launch {
    kernel: Kernel,
    inputs: Vec<(Option<Array>, Option<Scalar>)>,
    outputs: Vec<Option<Array>>,
}

#[derive(Default)]
struct Storing {
    stored: RefCell<Option<Vec<Launch>>>,
    launches: Rc<Cell<usize>>,
}

struct Stored(Vec<Launch>, Array, Rc<Cell<usize>>);

impl Backend for Storing {
    fn allocate(&self, bytes: usize) -> Option<Buffer> {
        Cpu.allocate(bytes)
    }
    fn free(&self, buffer: Buffer) {
        Cpu.free(buffer);
    }
    fn upload(&self, bytes: &[u8], buffer: Buffer) -> Result<()> {
        Cpu.upload(bytes, buffer)
    }
    fn download(&self, buffer: Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        Cpu.download(buffer, offset, into)
    }
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
    fn supports(&self, kernel: &Kernel, dtype: DType) -> bool {
        Cpu.supports(kernel, dtype)
    }
    fn can_capture(&self) -> bool {
        true
    }

    fn run(&self, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
        let Some(stored) = &mut *self.stored.borrow_mut() else { return Cpu.run(kernel, inputs, outputs) };
        let mut storages = std::collections::HashMap::new();
        let mut pinned = |array: &Array| {
            let placeholder = || Rc::new(Storage::placeholder(array.device()));
            let storage = storages.entry(array.storage().buffer().address).or_insert_with(placeholder);
            storage.point_at(array.storage());
            Array::over(storage.clone(), array.layout().clone(), array.dtype())
        };
        let scalar = |input: &Input| if let Input::Scalar(scalar) = input { Some(*scalar) } else { None };
        let inputs = inputs.iter().map(|input| (input.as_array().map(&mut pinned), scalar(input))).collect();
        stored.push(Launch {
            kernel: kernel.clone(),
            inputs,
            outputs: outputs.iter().map(|x| x.map(&mut pinned)).collect(),
        });
        Ok(())
    }

    fn capture(&self, keys: &Array, work: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Captured>> {
        self.stored.replace(Some(Vec::new()));
        work()?;
        Ok(Box::new(Stored(self.stored.take().unwrap(), keys.clone(), self.launches.clone())))
    }
}

impl Captured for Stored {
    fn launch(&self) -> Result<()> {
        self.2.set(self.2.get() + 1);
        let keys = to_vec::<i32>(&self.1.clone().into())?;
        self.0.iter().try_for_each(|Launch { kernel, inputs, outputs }| {
            let mut kernel = kernel.clone();
            if let Some(stream) = kernel.stream_mut() {
                *stream = Stream([0, 1].map(|word| keys[2 * stream.0[0] as usize + word] as u32));
            }
            let inputs = inputs.iter().map(|(array, scalar)| scalar.map_or(array.as_ref().into(), Input::Scalar));
            Cpu.run(&kernel, &inputs.collect::<Vec<_>>(), &outputs.iter().map(Option::as_ref).collect::<Vec<_>>())
        })
    }
}

fn op(name: &str, tensors: &[&Tensor], others: &[Scalar]) -> Option<Tensor> {
    let tensors = tensors.iter().map(|&tensor| Value::Tensor(tensor.clone()));
    let mut values: Vec<_> = tensors.chain(others.iter().copied().map(Value::Scalar)).collect();
    let returned = super::all().iter().find(|op| op.name == name).unwrap().call(&mut values).unwrap();
    if let Returned::Tensor(result) = returned { Some(result) } else { None }
}

/// Trains on moving slices of a table, which it also writes. Gives every value that the caller can see.
fn train(device: &Device, compiles: bool) -> Vec<Vec<f32>> {
    let floats = |count: usize| -> Tensor {
        Array::from_slice(&(0..count).map(|i| (i as f32).sin()).collect::<Vec<_>>(), &[count], device).unwrap().into()
    };
    let (table, weight, velocity) = (floats(32), floats(8), floats(8));
    let count: Tensor = Array::from_slice(&[0i64], &[], device).unwrap().into();
    weight.set_requires_grad(true).unwrap();
    op("manualSeed", &[], &[Scalar::Int(3)]);
    let step = |x: &Tensor, settings: [f64; 4]| {
        weight.set_grad(None);
        op("mul_", &[x], &[Scalar::Number(0.9)]);
        let dropped = random::dropout(&op("mul", &[x, &weight], &[]).unwrap(), 0.5, true).unwrap();
        let loss = op("matmul", &[&dropped, &dropped], &[]).unwrap();
        crate::autograd::backward(vec![(loss.clone(), loss.detach())], false).unwrap();
        let settings = settings.map(Scalar::Number).into_iter().chain([Scalar::Bool(false); 2]);
        op("sgdStep", &[&weight, &count, &velocity], &settings.collect::<Vec<_>>());
        loss
    };
    let (mut compiled, mut arena, mut seen) = (None, Default::default(), Vec::new());
    for call in 0..16 {
        let x: Tensor = table.view(table.layout().slice(0, call, 8, 1)).into();
        let settings = [0.01 / (call + 1) as f64, 0.5, 0.0, 0.0];
        seen.push(match &mut compiled {
            None if compiles && call == 1 => {
                recorder::begin(&[&x]);
                [&weight, &count, &velocity].into_iter().for_each(recorder::add_captured);
                let loss = step(&x, settings);
                let trace = recorder::finish(&[&loss]).unwrap();
                compiled = Some((Plan::new(&trace).unwrap(), trace));
                loss
            }
            None => step(&x, settings),
            Some((plan, trace)) => {
                plan.replay(trace, trace.bind(&[&x]).unwrap(), &settings, &mut arena).ok().unwrap().remove(0)
            }
        });
        if call == 8 {
            seen.push(weight.grad().unwrap().into());
        }
    }
    seen.extend([weight.grad().unwrap().into(), weight.clone(), table]);
    seen.iter().map(|tensor| to_vec(tensor).unwrap()).collect()
}

#[test]
fn a_captured_replay_follows_arguments_settings_and_random_streams() {
    crate::backend::cpu::testing::with_each_level(|_| {
        let backend = Storing::default();
        let launches = backend.launches.clone();
        let device = Device::new("storing", Box::new(backend));
        assert_eq!(train(&device, true), train(&device, false));
        // The first replay, and the one after a gradient is kept, run kernel by kernel.
        assert_eq!(launches.get(), 12);
    });
}

#[cfg(feature = "cuda")]
mod cuda {
    use super::*;
    use crate::registry;

    /// Calls every op with each short list of likely arguments, and differentiates what it gives, to build its programs.
    fn run_every_op() {
        let argument = |kind: usize| {
            let tensor = Tensor::from(Array::from_slice(&[0.25f32; 4], &[2, 2], &Device::cpu()).unwrap());
            match kind {
                0 => Value::Tensor(tensor.set_requires_grad(true).map(|()| tensor.clone()).unwrap()),
                1 => Value::Scalar(Scalar::Number(1.0)),
                2 => Value::Scalar(Scalar::Bool(false)),
                3 => Value::Text("mean".into()),
                _ => Value::Absent,
            }
        };
        let call = |name: &str, mut arguments: Vec<Value>| {
            registry::all().iter().find(|op| op.name == name).unwrap().call(&mut arguments)
        };
        for op in registry::all() {
            for choice in 0..5usize.pow(4) {
                let rest = (0..4).map(|place| argument(choice / 5usize.pow(place) % 5));
                let Ok(Returned::Tensor(result)) =
                    op.call(&mut [argument(0)].into_iter().chain(rest).collect::<Vec<_>>())
                else {
                    continue;
                };
                let _ =
                    call("backward", vec![Value::Tensor(result.clone()), Value::Tensor(result.detach()), argument(2)]);
            }
        }
    }

    #[test]
    fn the_programs_of_the_ops_compile_for_every_dtype() {
        run_every_op();
        let programs = crate::expr::Program::all();
        assert!(programs.len() > 120, "only {} programs were built", programs.len());
        crate::backend::cuda::tests::assert_programs_compile(&programs);
    }
}
