//! One kernel with its operands, and what the CPU makes of them.

use crate::backend::cpu::testing::{Random, array_of, values};
use crate::backend::{Array, Device, Input, Kernel, dispatch};
use crate::tensor::{DType, Layout};

pub type Operands = Vec<Option<Array>>;

/// Its arrays are on the CPU. The outputs hold what is there beforehand.
pub struct Case {
    pub kernel: Kernel,
    pub inputs: Operands,
    pub outputs: Operands,
}

impl Case {
    pub fn new<const I: usize, const O: usize>(
        kernel: Kernel,
        inputs: [Option<&Array>; I],
        outputs: [Option<&Array>; O],
    ) -> Case {
        Case { kernel, inputs: inputs.map(|x| x.cloned()).into(), outputs: outputs.map(|x| x.cloned()).into() }
    }

    /// For a kernel that has all these operands.
    pub fn full<const I: usize, const O: usize>(kernel: Kernel, inputs: [&Array; I], outputs: [&Array; O]) -> Case {
        Case::new(kernel, inputs.map(Some), outputs.map(Some))
    }

    fn run_on_copies(&self, copy: impl Fn(&Array) -> Array) -> Operands {
        let [inputs, outputs]: [Operands; 2] =
            [&self.inputs, &self.outputs].map(|all| all.iter().map(|x| x.as_ref().map(&copy)).collect());
        let given: Vec<Input> = inputs.iter().map(|x| x.as_ref().into()).collect();
        let wanted: Vec<_> = outputs.iter().map(Option::as_ref).collect();
        dispatch(&self.kernel, &given, &wanted).unwrap_or_else(|error| panic!("{}: {error}", self.describe()));
        outputs
    }

    pub fn run(&self, device: &Device) -> Operands {
        self.run_on_copies(|x| moved(x, device))
    }

    /// The CPU's results, from operands widened to float32.
    pub fn expected(&self) -> Operands {
        let Kernel::QuantizedMatmul { format } = self.kernel else {
            return self.run_on_copies(|x| converted(x, if x.dtype().is_half() { DType::F32 } else { x.dtype() }));
        };
        // The CPU's own kernel would round x.
        let ([x, values, scales, factors, bias], [Some(y)]) = (&self.inputs[..], &self.outputs[..]) else { panic!() };
        let weight = blank(&[y.shape()[1], x.as_ref().unwrap().shape()[1]], DType::F32);
        let parts = [values.as_ref(), scales.as_ref(), factors.as_ref(), None];
        let unpack = Case::new(Kernel::Unpack { format, rows: y.shape()[1] }, parts, [Some(&weight)]);
        let weight = transposed(unpack.run(&Device::cpu())[0].as_ref().unwrap());
        Case::new(Kernel::Matmul { accumulate: false }, [x.as_ref(), Some(&weight), bias.as_ref()], [Some(y)])
            .expected()
    }

    /// One of the CPU's results, in the dtype that the case has for it.
    pub fn result(&self, index: usize) -> Array {
        converted(self.expected()[index].as_ref().unwrap(), self.outputs[index].as_ref().unwrap().dtype())
    }

    pub fn check(&self, device: &Device) {
        let coarsest = self.inputs.iter().chain(&self.outputs).flatten().map(|x| match x.dtype() {
            _ if matches!(self.kernel, Kernel::QuantizedMatmul { .. }) => 0.0,
            DType::BF16 => 1.5e-2,
            DType::F16 => 2e-3,
            _ => 0.0,
        });
        let tolerance = coarsest.fold(2e-5, f64::max);
        for (index, (got, expected)) in self.run(device).iter().zip(self.expected()).enumerate() {
            let (Some(got), Some(expected)) = (got, expected) else { continue };
            let (got, expected) = (values(&moved(got, &Device::cpu())), values(&expected));
            let sizes: Vec<_> = expected.iter().filter(|value| value.is_finite()).map(|value| value.abs()).collect();
            let typical = sizes.iter().sum::<f64>() / sizes.len().max(1) as f64;
            for (i, (got, expected)) in got.into_iter().zip(expected).enumerate() {
                let is_close = expected.is_finite() && (got - expected).abs() <= tolerance * (expected.abs() + typical);
                let is_same = got == expected || (got.is_nan() && expected.is_nan());
                assert!(is_close || is_same, "{}: {got} for {expected} at {i} of output {index}", self.describe());
            }
        }
    }

    fn describe(&self) -> String {
        let inputs = self.inputs.iter().flatten().map(|x| format!(", {} {:?}", x.dtype(), x.layout()));
        self.kernel.name() + &inputs.collect::<String>()
    }
}

/// All of a view's storage up to its last element, with what lies in the gaps.
fn underlying(x: &Array) -> Array {
    x.view(Layout::contiguous(&[x.layout().span().end]))
}

fn moved(x: &Array, device: &Device) -> Array {
    let whole = underlying(x);
    let mut bytes = vec![0; whole.size() * x.dtype().bytes()];
    whole.read_bytes(&mut bytes).unwrap();
    Array::from_bytes(&bytes, whole.shape(), x.dtype(), device).unwrap().view(x.layout().clone())
}

fn converted(x: &Array, dtype: DType) -> Array {
    if dtype == x.dtype() {
        return moved(x, x.device());
    }
    let whole = underlying(x);
    array_of(&values(&whole), whole.shape(), dtype).view(x.layout().clone())
}

pub fn filled(shape: &[usize], dtype: DType, value: f64) -> Array {
    let one = array_of(&[value], &[1], dtype);
    let mut bytes = vec![0; dtype.bytes()];
    one.read_bytes(&mut bytes).unwrap();
    Array::from_bytes(&bytes.repeat(shape.iter().product()), shape, dtype, &Device::cpu()).unwrap()
}

/// An output in which an element that is never written shows.
pub fn blank(shape: &[usize], dtype: DType) -> Array {
    filled(shape, dtype, f64::NAN)
}

pub fn whole_numbers(numbers: &[i64]) -> Array {
    Array::from_slice(numbers, &[numbers.len()], &Device::cpu()).unwrap()
}

pub fn transposed(x: &Array) -> Array {
    x.view(x.layout().transpose(x.dims() - 2, x.dims() - 1))
}

/// Random lines that start at multiples of 4, with NaN in the gaps so that reading too far shows.
pub fn padded(random: &mut Random, shape: &[usize], dtype: DType) -> Array {
    let (last, mut roomy) = (shape.len() - 1, shape.to_vec());
    roomy[last] = (shape[last] + 1).next_multiple_of(4);
    let value = |i| if i % roomy[last] < shape[last] { 2.0 * random.uniform() - 1.0 } else { f64::NAN };
    let whole = array_of(&(0..roomy.iter().product()).map(value).collect::<Vec<_>>(), &roomy, dtype);
    whole.view(whole.layout().slice(last, 0, shape[last], 1))
}
