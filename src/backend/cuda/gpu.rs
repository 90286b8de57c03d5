//! One thread's handle to one GPU: a stream that all its work runs on in order, and the kernels loaded so far.

use super::compiler::{self, Define, Defines, KernelSource, c_string};
use super::driver::{Properties, check, output};
use super::launch::Function;
use crate::backend::trial::Trials;
use crate::backend::{Fault, Stream, watch};
use crate::error::Result;
use cudarc::driver::sys;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::any::{Any, TypeId};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// The prelude's `Fault`: a kind, an index and a size.
pub type FaultWords = [i64; 3];

type SourceKey = (&'static str, SmallVec<[(&'static str, Define); 8]>);

pub struct Gpu {
    pub properties: Properties,
    context: sys::CUcontext,
    stream: sys::CUstream,
    fault: sys::CUdeviceptr,
    /// Whether a kernel that can report a fault was queued since the last check.
    may_have_fault: Cell<bool>,
    /// While work is being captured, the address of its table of random keys.
    pub(super) captured_keys: Cell<Option<u64>>,
    pub(super) trials: Trials,
    modules: RefCell<FxHashMap<String, sys::CUmodule>>,
    functions: RefCell<FxHashMap<(SourceKey, &'static str), Function>>,
    states: RefCell<FxHashMap<TypeId, Rc<dyn Any>>>,
}

impl Gpu {
    pub fn open(properties: &Properties) -> Result<Gpu> {
        // SAFETY: the driver is initialised, each call writes its one result, and the context is current for the last two.
        let (context, stream, fault) = unsafe {
            let context = output(|context| sys::cuDevicePrimaryCtxRetain(context, properties.handle))?;
            check(sys::cuCtxSetCurrent(context))?;
            let stream =
                output(|stream| sys::cuStreamCreate(stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            (context, stream, output(|address| sys::cuMemAlloc_v2(address, size_of::<FaultWords>()))?)
        };
        let gpu = Gpu {
            properties: properties.clone(),
            context,
            stream,
            fault,
            may_have_fault: Cell::new(false),
            captured_keys: Cell::new(None),
            trials: Trials::default(),
            modules: RefCell::default(),
            functions: RefCell::default(),
            states: RefCell::default(),
        };
        gpu.zero(fault, size_of::<FaultWords>())?;
        Ok(gpu)
    }

    /// Makes this the GPU that the thread's driver calls go to.
    pub fn bind(&self) -> Result<()> {
        // SAFETY: the context is retained.
        check(unsafe { sys::cuCtxSetCurrent(self.context) })
    }

    pub fn stream(&self) -> sys::CUstream {
        self.stream
    }

    pub fn is_capturing(&self) -> bool {
        self.captured_keys.get().is_some()
    }

    /// Whether the fast path `name` has passed its trial. Until that is decided, `hold_trial` is called first, and runs
    /// it on operands of its own choosing: for when the user's would take too much memory, or could not tell.
    pub fn trusts(&self, name: &str, hold_trial: impl FnOnce(&Trials) -> Result<()>) -> Result<bool> {
        if self.trials.verdict(name).is_none() && !self.is_capturing() {
            watch::unwatched(|| hold_trial(&self.trials))?;
        }
        Ok(self.trials.verdict(name) == Some(true))
    }

    /// Queues the clearing of memory.
    pub fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the driver checks that the range is device memory.
        check(unsafe { sys::cuMemsetD8Async(address, 0, bytes, self.stream) })
    }

    /// The argument for a kernel's `Fault*`.
    pub fn fault(&self) -> u64 {
        self.may_have_fault.set(true);
        self.fault
    }

    /// The argument for a kernel's `Key`.
    pub fn key(&self, Stream([low, high]): Stream) -> [u64; 2] {
        let stored = self.captured_keys.get().map_or(0, |table| table + 8 * u64::from(low));
        [u64::from(high) << 32 | u64::from(low), stored]
    }

    /// Waits for all queued work.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is live.
        check(unsafe { sys::cuStreamSynchronize(self.stream) })
    }

    /// Copies device memory to the host, after all queued work.
    pub fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        if !into.is_empty() {
            // SAFETY: `into` has that many bytes, and stays borrowed until the wait below has ended the copy.
            check(unsafe { sys::cuMemcpyDtoHAsync_v2(into.as_mut_ptr().cast(), address, into.len(), self.stream) })?;
        }
        self.wait()
    }

    /// The fault's address, if a kernel may have reported one. The caller reads it, and clears it.
    pub fn claim_fault(&self) -> Option<u64> {
        self.may_have_fault.replace(false).then_some(self.fault)
    }

    pub fn check_collectives(&self) -> Result<()> {
        self.existing_state::<super::nccl::Nccl>().map_or(Ok(()), |nccl| nccl.check())
    }

    /// Turns what a kernel reported into an error, once.
    pub fn check_fault(&self) -> Result<()> {
        self.check_collectives()?;
        let Some(fault) = self.claim_fault() else { return Ok(()) };
        let mut words = FaultWords::default();
        self.read(fault, bytemuck::cast_slice_mut(&mut words))?;
        let [kind, index, size] = words;
        if kind != 0 {
            self.zero(self.fault, size_of::<FaultWords>())?;
        }
        Fault { kind, index, size }.check()
    }

    /// A kernel of `source`, compiled with `defines` on first use.
    pub fn function(&self, source: &KernelSource, entry: &'static str, defines: &Defines) -> Result<Function> {
        let key = ((source.name, defines.into()), entry);
        if let Some(&function) = self.functions.borrow().get(&key) {
            return Ok(function);
        }
        let function = self.load(source.with(defines), entry)?;
        self.functions.borrow_mut().insert(key, function);
        Ok(function)
    }

    /// A kernel of a whole text. This is slow even the second time: keep the result.
    pub fn load(&self, text: String, entry: &str) -> Result<Function> {
        let known = self.modules.borrow().get(&text).copied();
        let module = match known {
            Some(module) => module,
            None => {
                let image = compiler::compile_cached(&text, self.properties.capability)?;
                // SAFETY: the image is a whole cubin, or PTX that ends in a zero, as NVRTC made it.
                let module = unsafe { output(|module| sys::cuModuleLoadData(module, image.as_ptr().cast())) }?;
                self.modules.borrow_mut().insert(text, module);
                module
            }
        };
        let name = c_string(entry)?;
        // SAFETY: the module is loaded, and the name is a C string.
        unsafe { output(|function| sys::cuModuleGetFunction(function, module, name.as_ptr())) }.map(Function)
    }

    pub fn existing_state<T: 'static>(&self) -> Option<Rc<T>> {
        self.states.borrow().get(&TypeId::of::<T>()).cloned()?.downcast().ok()
    }

    /// This GPU's one `T`, such as a library's handle with its plans. It is dropped before the stream is.
    pub fn state<T: 'static>(&self, make: impl FnOnce() -> Result<T>) -> Result<Rc<T>> {
        if let Some(state) = self.existing_state() {
            return Ok(state);
        }
        let state = Rc::new(make()?);
        self.states.borrow_mut().insert(TypeId::of::<T>(), state.clone());
        Ok(state)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if self.bind().and_then(|()| self.wait()).is_err() {
            // The driver has shut down or the context is broken, and libraries' destructors may not survive that.
            return std::mem::forget(self.states.take());
        }
        self.states.take();
        // SAFETY: no work is queued, and nothing uses these again.
        unsafe {
            for module in self.modules.take().into_values() {
                sys::cuModuleUnload(module);
            }
            sys::cuMemFree_v2(self.fault);
            sys::cuStreamDestroy_v2(self.stream);
            sys::cuDevicePrimaryCtxRelease_v2(self.properties.handle);
        }
    }
}
