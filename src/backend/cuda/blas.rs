//! Matrix products on cuBLASLt. Choosing an algorithm costs more than a small product, so each choice is kept.
//!
//! cuBLASLt reads matrices by columns, so it sees each of ours transposed, and is asked for `bᵀ aᵀ = (a b)ᵀ`.

use super::driver::Allocation;
use super::libraries::api;
use super::{Gpu, address};
use crate::backend::{Array, Settings};
use crate::error::Result;
use crate::tensor::DType;
use cudarc::cublaslt::sys::{
    self, cublasComputeType_t as Compute, cublasLtMatmulDescAttributes_t as OperationAttribute,
    cublasLtMatmulPreferenceAttributes_t as Preference, cublasLtMatrixLayoutAttribute_t as LayoutAttribute,
    cublasStatus_t as Status, cudaDataType_t as DataType,
};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

const MOST_PLANS: usize = 4096;
const MOST_ALGORITHMS: usize = 8;

/// `output = a b + bias`, plus what the output holds with `accumulate`. Matrices are `[batches, rows, columns]`.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub a: &'a Array,
    pub b: &'a Array,
    pub bias: Option<&'a Array>,
    pub output: &'a Array,
    pub accumulate: bool,
}

/// A stack of matrices as they lie in memory: in lines of neighbours, which are our rows unless `transposed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrices {
    transposed: bool,
    line_length: usize,
    lines: usize,
    line_stride: usize,
    batches: usize,
    batch_stride: usize,
    alignment: u32,
}

impl Matrices {
    /// `None` unless rows or columns lie side by side, in order and apart.
    pub fn of(x: &Array) -> Option<Matrices> {
        let (shape, strides) = (x.shape(), x.strides());
        let stride =
            |dim: usize, if_single: usize| if shape[dim] <= 1 { Some(if_single) } else { strides[dim].try_into().ok() };
        [(1, 2), (2, 1)].into_iter().find_map(|(across, along)| {
            let (lines, line_length) = (shape[across], shape[along]);
            let line_stride = stride(across, line_length).filter(|&stride| stride >= line_length)?;
            stride(along, 1).filter(|&stride| stride == 1)?;
            let (batches, batch_stride) = (shape[0], stride(0, 0)?);
            Some(Matrices {
                transposed: along == 1,
                line_length,
                lines,
                line_stride,
                batches,
                batch_stride,
                alignment: alignment(x),
            })
        })
    }

    /// The dim of `[batches, rows, columns]` along which elements are neighbours.
    pub fn inner_dim(&self) -> usize {
        if self.transposed { 1 } else { 2 }
    }

    /// Whether every line starts and ends at a multiple of 16 bytes, as the fastest kernels need.
    pub fn is_aligned(&self, dtype: DType) -> bool {
        let lengths = [self.line_length, self.line_stride, self.batch_stride];
        self.alignment >= 16 && lengths.iter().all(|length| (length * dtype.bytes()).is_multiple_of(16))
    }
}

fn alignment(x: &Array) -> u32 {
    1 << address(x).trailing_zeros().min(8)
}

/// All that the choice of an algorithm depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PlanKey {
    dtype: DType,
    settings: Settings,
    /// In cuBLASLt's order: our b, our a, the output.
    matrices: [Matrices; 3],
    bias_alignment: Option<u32>,
}

impl PlanKey {
    fn of(&Product { a, b, bias, output, .. }: &Product) -> Option<PlanKey> {
        let matrices = [Matrices::of(b)?, Matrices::of(a)?, Matrices::of(output)?];
        let fits = matrices.iter().all(|x| x.lines.max(x.line_stride) <= i32::MAX as usize);
        // The bias epilogue is used only for what it is best known on: one product of two true matrices.
        let takes_bias = b.shape()[0] == 1 && b.shape()[1] > 1 && b.shape()[2] > 1;
        (fits && (bias.is_none() || takes_bias)).then(|| PlanKey {
            dtype: output.dtype(),
            settings: Settings::current(),
            matrices,
            bias_alignment: bias.map(alignment),
        })
    }
}

/// One of cuBLASLt's objects, with the function that destroys it.
struct Owned<T>(*mut T, unsafe fn(*mut T) -> Status);

impl<T> Owned<T> {
    fn new(create: impl FnOnce(*mut *mut T) -> Status, destroy: unsafe fn(*mut T) -> Status) -> Result<Owned<T>> {
        let mut object = ptr::null_mut();
        check(create(&mut object)).map(|()| Owned(object, destroy))
    }

    fn set<A, V>(
        &self,
        setter: unsafe fn(*mut T, A, *const c_void, usize) -> Status,
        attribute: A,
        value: V,
    ) -> Result<()> {
        // SAFETY: the object is live. cuBLASLt copies the value, and refuses one of the wrong size.
        check(unsafe { setter(self.0, attribute, (&raw const value).cast(), size_of::<V>()) })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and is not used again.
        unsafe { self.1(self.0) };
    }
}

struct MatmulPlan {
    operation: Owned<sys::cublasLtMatmulDescOpaque_t>,
    layouts: [Owned<sys::cublasLtMatrixLayoutOpaque_t>; 3],
    /// The one to use, then any that have yet to be timed against it.
    algorithms: Vec<sys::cublasLtMatmulAlgo_t>,
}

pub struct Blas {
    /// `None` where cuBLASLt has no algorithm.
    plans: RefCell<FxHashMap<PlanKey, Option<MatmulPlan>>>,
    handle: Owned<sys::cublasLtContext>,
    workspace: Allocation,
}

impl Blas {
    pub fn new(gpu: &Gpu) -> Result<Blas> {
        // SAFETY: the library was loaded before the GPU was offered, and the call writes a handle.
        let handle = Owned::new(|handle| unsafe { api::cublasLtCreate(handle) }, api::cublasLtDestroy)?;
        // The sizes that NVIDIA recommends.
        let workspace = Allocation::new(if gpu.properties.capability >= 90 { 32 << 20 } else { 4 << 20 })?;
        Ok(Blas { plans: RefCell::default(), handle, workspace })
    }

    /// Queues a product of floats with no empty dim. False, with nothing done, if cuBLASLt cannot do it.
    pub fn try_run(&self, gpu: &Gpu, product: &Product) -> Result<bool> {
        self.with_plan(product, |plan| self.launch(gpu, plan, &plan.algorithms[0], product))
    }

    /// Runs a product with each algorithm that cuBLASLt suggests, and keeps the fastest.
    pub fn tune(&self, gpu: &Gpu, product: &Product) -> Result<()> {
        let keep_fastest = |plan: &mut MatmulPlan| {
            let time = |algorithm: &_| {
                super::graph::time(gpu, || self.launch(gpu, plan, algorithm, product)).unwrap_or(Duration::MAX)
            };
            if plan.algorithms.len() > 1 {
                plan.algorithms = plan.algorithms.iter().copied().min_by_key(time).into_iter().collect();
            }
            Ok(())
        };
        self.with_plan(product, keep_fastest).map(drop)
    }

    fn with_plan(&self, product: &Product, work: impl FnOnce(&mut MatmulPlan) -> Result<()>) -> Result<bool> {
        let Some(key) = PlanKey::of(product) else { return Ok(false) };
        let bias = product.bias.map(address);
        let mut plans = self.plans.borrow_mut();
        if plans.len() >= MOST_PLANS {
            plans.clear();
        }
        let plan = match plans.entry(key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => vacant.insert(self.plan(&key, bias)?),
        };
        let Some(plan) = plan else { return Ok(false) };
        set_bias(&plan.operation, bias)?;
        work(plan).map(|()| true)
    }

    fn launch(
        &self,
        gpu: &Gpu,
        plan: &MatmulPlan,
        algorithm: &sys::cublasLtMatmulAlgo_t,
        product: &Product,
    ) -> Result<()> {
        let MatmulPlan { operation, layouts, .. } = plan;
        let doubles = [1.0, f64::from(u8::from(product.accumulate))];
        let singles = doubles.map(|factor| factor as f32);
        let [alpha, beta]: [*const c_void; 2] = [0, 1].map(|i| {
            if product.output.dtype() == DType::F64 {
                (&raw const doubles[i]).cast()
            } else {
                (&raw const singles[i]).cast()
            }
        });
        let [first, second, output, workspace] =
            [address(product.b), address(product.a), address(product.output), self.workspace.address]
                .map(|at| at as *mut c_void);
        let [first_layout, second_layout, output_layout] = [0, 1, 2].map(|i| layouts[i].0);
        // SAFETY: the layouts describe elements of the arrays, the factors have the plan's scale type,
        // and only this stream uses the workspace.
        check(unsafe {
            api::cublasLtMatmul(
                self.handle.0,
                operation.0,
                alpha,
                first,
                first_layout,
                second,
                second_layout,
                beta,
                output,
                output_layout,
                output,
                output_layout,
                algorithm,
                workspace,
                self.workspace.bytes,
                gpu.stream().cast(),
            )
        })
    }

    fn plan(&self, key: &PlanKey, bias: Option<u64>) -> Result<Option<MatmulPlan>> {
        let operation = operation(key)?;
        // The heuristic reads the bias's alignment from its address.
        set_bias(&operation, bias)?;
        let [first, second, output] = key.matrices.each_ref().map(|matrices| layout(matrices, key.dtype));
        let (layouts, preference) = ([first?, second?, output?], self.preference(key)?);
        let [first, second, output] = [0, 1, 2].map(|i| layouts[i].0);
        // SAFETY: the result is plain data for which zeros are valid.
        let (mut found, mut count) =
            (unsafe { std::mem::zeroed::<[sys::cublasLtMatmulHeuristicResult_t; MOST_ALGORITHMS]>() }, 0);
        // SAFETY: every object is live, and there is room for the results asked for.
        let status = unsafe {
            api::cublasLtMatmulAlgoGetHeuristic(
                self.handle.0,
                operation.0,
                first,
                second,
                output,
                output,
                preference.0,
                MOST_ALGORITHMS as i32,
                found.as_mut_ptr(),
                &mut count,
            )
        };
        if matches!(status, Status::CUBLAS_STATUS_NOT_SUPPORTED | Status::CUBLAS_STATUS_ARCH_MISMATCH) {
            return Ok(None);
        }
        check(status)?;
        let usable = found[..count as usize].iter().filter(|result| result.state == Status::CUBLAS_STATUS_SUCCESS);
        let algorithms: Vec<_> = usable.map(|result| result.algo).collect();
        Ok((!algorithms.is_empty()).then_some(MatmulPlan { operation, layouts, algorithms }))
    }

    fn preference(&self, key: &PlanKey) -> Result<Owned<sys::cublasLtMatmulPreferenceOpaque_t>> {
        // SAFETY: the call writes a handle.
        let create = |preference| unsafe { api::cublasLtMatmulPreferenceCreate(preference) };
        let preference = Owned::new(create, api::cublasLtMatmulPreferenceDestroy)?;
        let setter = api::cublasLtMatmulPreferenceSetAttribute;
        preference.set(setter, Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, self.workspace.bytes as u64)?;
        let [first, second, output] = key.matrices.map(|matrices| matrices.alignment);
        preference.set(setter, Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, first)?;
        preference.set(setter, Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, second)?;
        preference.set(setter, Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, output)?;
        preference.set(setter, Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, output)?;
        if key.dtype.is_half() {
            // Partial sums stay in float32.
            let scheme = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
            preference.set(setter, Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, scheme)?;
        }
        Ok(preference)
    }
}

fn operation(key: &PlanKey) -> Result<Owned<sys::cublasLtMatmulDescOpaque_t>> {
    let compute = match key.dtype {
        DType::F64 => Compute::CUBLAS_COMPUTE_64F,
        DType::F32 if key.settings.allow_tf32 => Compute::CUBLAS_COMPUTE_32F_FAST_TF32,
        _ => Compute::CUBLAS_COMPUTE_32F,
    };
    // SAFETY: the call writes a handle.
    let create =
        |operation| unsafe { api::cublasLtMatmulDescCreate(operation, compute, data_type(key.dtype.compute())) };
    let operation = Owned::new(create, api::cublasLtMatmulDescDestroy)?;
    let setter = api::cublasLtMatmulDescSetAttribute;
    // CUBLAS_OP_N is 0 and CUBLAS_OP_T is 1.
    let [first, second, _] = key.matrices.map(|matrices| i32::from(matrices.transposed));
    operation.set(setter, OperationAttribute::CUBLASLT_MATMUL_DESC_TRANSA, first)?;
    operation.set(setter, OperationAttribute::CUBLASLT_MATMUL_DESC_TRANSB, second)?;
    if key.bias_alignment.is_some() {
        let epilogue = sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS as u32;
        operation.set(setter, OperationAttribute::CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;
    }
    Ok(operation)
}

fn set_bias(operation: &Owned<sys::cublasLtMatmulDescOpaque_t>, bias: Option<u64>) -> Result<()> {
    let attribute = OperationAttribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER;
    bias.map_or(Ok(()), |address| operation.set(api::cublasLtMatmulDescSetAttribute, attribute, address))
}

fn layout(matrices: &Matrices, dtype: DType) -> Result<Owned<sys::cublasLtMatrixLayoutOpaque_t>> {
    let (rows, columns, leading) = (matrices.line_length as u64, matrices.lines as u64, matrices.line_stride as i64);
    // SAFETY: the call writes a handle.
    let create = |layout| unsafe { api::cublasLtMatrixLayoutCreate(layout, data_type(dtype), rows, columns, leading) };
    let layout = Owned::new(create, api::cublasLtMatrixLayoutDestroy)?;
    if matrices.batches > 1 {
        let setter = api::cublasLtMatrixLayoutSetAttribute;
        layout.set(setter, LayoutAttribute::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, matrices.batches as i32)?;
        layout.set(
            setter,
            LayoutAttribute::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
            matrices.batch_stride as i64,
        )?;
    }
    Ok(layout)
}

fn data_type(dtype: DType) -> DataType {
    match dtype {
        DType::F16 => DataType::CUDA_R_16F,
        DType::BF16 => DataType::CUDA_R_16BF,
        DType::F64 => DataType::CUDA_R_64F,
        _ => DataType::CUDA_R_32F,
    }
}

fn check(status: Status) -> Result<()> {
    ensure!(status == Status::CUBLAS_STATUS_SUCCESS, "cuBLASLt failed with {status:?}");
    Ok(())
}
