//! Convolution and attention on cuDNN, which is optional.
//!
//! Each entry point gives `false`, having written no result, if cuDNN is missing or does not take the case.

pub mod attention;
pub mod conv;
mod descriptor;
mod graph;
mod plan;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use super::libraries::CUDNN;
use super::{Gpu, address, driver};
use crate::backend::{Array, Device, Settings};
use crate::error::{Error, Result};
use crate::tensor::DType;
use cudarc::cudnn::sys::{self, cudnnHandle_t};
use cudarc::driver::sys::{CUstreamCaptureStatus, cuStreamIsCapturing};
use descriptor::{Outcome, Pointer, check};
use graph::{Form, Graph, operand_id};
use plan::{Demands, Hardware, Plan};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Once;

/// A program whose shapes never repeat would otherwise fill the host's memory with plans.
const MOST_PLANS: usize = 4096;

/// A graph, apart from the forms of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Recipe {
    Conv(conv::Recipe),
    Attention { causal: bool },
    AttentionBackward { causal: bool },
}

/// All that decides a plan.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Request {
    recipe: Recipe,
    forms: Vec<Option<Form>>,
    settings: Settings,
}

impl Request {
    fn new(recipe: Recipe, operands: &[Option<Operand>]) -> Request {
        let forms = operands.iter().map(|operand| operand.map(|operand| operand.form)).collect();
        Request { recipe, forms, settings: Settings::current() }
    }

    fn plan(&self, hardware: Hardware) -> Outcome<Option<Plan>> {
        let mut graph = Graph::new(&self.forms)?;
        match self.recipe {
            Recipe::Conv(recipe) => recipe.build(&mut graph)?,
            Recipe::Attention { causal } => attention::build_forward(&mut graph, causal)?,
            Recipe::AttentionBackward { causal } => attention::build_backward(&mut graph, causal)?,
        }
        Plan::choose(hardware, &graph, &self.demands())
    }

    fn demands(&self) -> Demands {
        let is_strict_float32 = !self.settings.allow_tf32 && self.forms[0].is_some_and(|form| form.dtype == DType::F32);
        let mut demands = match self.recipe {
            Recipe::Conv(_) => conv::demands(is_strict_float32),
            _ => attention::demands(),
        };
        if self.settings.deterministic {
            demands.forbidden.push(sys::cudnnBackendNumericalNote_t::CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
        }
        demands
    }
}

/// Memory, and the form in which cuDNN is to see it. The memory must outlive the operand.
#[derive(Clone, Copy)]
struct Operand {
    form: Form,
    address: u64,
}

/// Queues a recipe, and says whether it could.
type Run<'a> = &'a dyn Fn(Recipe, &[Option<Operand>]) -> Result<bool>;

struct Cached {
    /// `None` where cuDNN declined, so that it is asked only once.
    plan: Option<Rc<Plan>>,
    /// A CUDA graph that captured the plan's kernels needs it to stay.
    is_captured: bool,
}

struct Cudnn {
    plans: RefCell<FxHashMap<Request, Cached>>,
    handle: cudnnHandle_t,
}

impl Cudnn {
    /// This GPU's handle, if cuDNN works. If not, the user is told once.
    fn get(gpu: &Gpu) -> Result<Option<Rc<Cudnn>>> {
        static SAID: Once = Once::new();
        let open = || Cudnn::open(gpu).map(Rc::new).map_err(|problem| SAID.call_once(|| warn_slow(&problem)));
        Ok(Option::clone(&*gpu.state(|| Ok(open().ok()))?))
    }

    fn open(gpu: &Gpu) -> Result<Cudnn> {
        CUDNN.load()?;
        let failed = |refusal| invalid!("cuDNN could not start ({refusal})");
        let mut handle = std::ptr::null_mut();
        // SAFETY: the library is loaded, the GPU's context is current, and the call writes one handle.
        check(unsafe { sys::cudnnCreate(&mut handle) }).map_err(failed)?;
        let cudnn = Cudnn { plans: RefCell::default(), handle };
        // SAFETY: the handle is live, and is dropped before the stream is.
        check(unsafe { sys::cudnnSetStream(handle, gpu.stream().cast()) }).map_err(failed)?;
        Ok(cudnn)
    }

    fn plan(&self, gpu: &Gpu, request: &Request) -> Result<Option<Rc<Plan>>> {
        // SAFETY: the stream is live, and the call writes its status.
        let status = unsafe { driver::output(|status| cuStreamIsCapturing(gpu.stream(), status)) }?;
        let is_capturing = status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut plans = self.plans.borrow_mut();
        if let Some(cached) = plans.get_mut(request) {
            cached.is_captured |= is_capturing;
            return Ok(cached.plan.clone());
        }
        if plans.len() >= MOST_PLANS && !is_capturing {
            gpu.wait()?;
            plans.retain(|_, cached| cached.is_captured);
        }
        let plan = match request.plan(Hardware::Present(self.handle)) {
            Ok(Some(plan)) => Some(Rc::new(plan)),
            Ok(None) => declined(request, "no engine suits"),
            Err(refusal) => declined(request, &refusal.to_string()),
        };
        plans.insert(request.clone(), Cached { plan: plan.clone(), is_captured: is_capturing });
        Ok(plan)
    }

    fn run(&self, gpu: &Gpu, device: &Device, recipe: Recipe, operands: &[Option<Operand>]) -> Result<bool> {
        let request = Request::new(recipe, operands);
        let Some(plan) = self.plan(gpu, &request)? else { return Ok(false) };
        let workspace = Array::empty(&[plan.workspace_bytes], DType::U8, device)?;
        let bind =
            |(position, operand): (_, &Option<Operand>)| Some((operand_id(position), Pointer((*operand)?.address)));
        let (ids, pointers): (SmallVec<[_; 16]>, SmallVec<[_; 16]>) =
            operands.iter().enumerate().filter_map(bind).unzip();
        gpu.bind()?;
        // SAFETY: each operand leads to memory of its form, and the workspace has the size that the plan asked for.
        match unsafe { plan.run(self.handle, &ids, &pointers, Pointer(address(&workspace))) } {
            Ok(()) => Ok(true),
            Err(refusal) if refusal.is_unsupported() => {
                let plan = declined(&request, &refusal.to_string());
                self.plans.borrow_mut().insert(request, Cached { plan, is_captured: false });
                Ok(false)
            }
            Err(refusal) => bail!("cuDNN failed with {refusal}"),
        }
    }
}

impl Drop for Cudnn {
    fn drop(&mut self) {
        self.plans.get_mut().clear();
        // SAFETY: the handle is live, and nothing that was made with it remains.
        unsafe { sys::cudnnDestroy(self.handle) };
    }
}

fn declined(request: &Request, reason: &str) -> Option<Rc<Plan>> {
    static SAID: Once = Once::new();
    let op = if matches!(request.recipe, Recipe::Conv(_)) { "a convolution" } else { "attention" };
    let dims = request.forms[0].map(|form| form.dims).unwrap_or_default();
    SAID.call_once(|| eprintln!("weft: cuDNN declined {op} on {dims:?} ({reason}). Such cases run on slower kernels."));
    None
}

fn warn_slow(problem: &Error) {
    eprintln!("weft: convolution and attention will run on slower kernels. {problem}.");
}

/// Larger tensors are beyond the 32-bit indices of many of cuDNN's engines.
fn fits_32_bits(form: &Form) -> bool {
    let extent: i64 = form.dims.iter().zip(form.strides).map(|(size, stride)| (size - 1) * stride).sum();
    extent < i32::MAX.into()
}
