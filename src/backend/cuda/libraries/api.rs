//! The functions that Weft calls in NVRTC, cuBLASLt and cuDNN. Each is looked up at its first call.
//!
//! NVIDIA's manuals give their contracts, and their library must have been loaded.
#![expect(non_snake_case, clippy::too_many_arguments, clippy::missing_safety_doc, reason = "they are NVIDIA's")]

use super::{CUBLASLT, CUDNN, Library, NVRTC};
use cudarc::{cublaslt::sys as blas, cudnn::sys as dnn, nvrtc::sys as rtc};
use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

macro_rules! functions {
    ($library:ident, $bindings:ident: $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)+) => {$(
        pub unsafe fn $name($($argument: $type),*) $(-> $result)? {
            // cudarc's bindings are generated from NVIDIA's headers, so this checks the signature.
            const _: unsafe fn($($type),*) $(-> $result)? = $bindings::$name;
            static FUNCTION: OnceLock<unsafe extern "C" fn($($type),*) $(-> $result)?> = OnceLock::new();
            // SAFETY: the function has this type, and the caller keeps its contract.
            unsafe { FUNCTION.get_or_init(|| look_up(&$library, stringify!($name)))($($argument),*) }
        }
    )+};
}

/// Every version that Weft opens has all of these functions.
unsafe fn look_up<F: Copy>(library: &Library, name: &str) -> F {
    let handle = library.handle().expect("a library is loaded before it is called");
    // SAFETY: the caller names the function's type, and the library is never closed.
    *unsafe { handle.get(name) }.unwrap_or_else(|_| panic!("{} has no {name}", library.name))
}

functions! { NVRTC, rtc:
    fn nvrtcCompileProgram(
        prog: rtc::nvrtcProgram, num_options: c_int, options: *const *const c_char
    ) -> rtc::nvrtcResult;
    fn nvrtcCreateProgram(
        prog: *mut rtc::nvrtcProgram, src: *const c_char, name: *const c_char, num_headers: c_int,
        headers: *const *const c_char, include_names: *const *const c_char
    ) -> rtc::nvrtcResult;
    fn nvrtcDestroyProgram(prog: *mut rtc::nvrtcProgram) -> rtc::nvrtcResult;
    fn nvrtcGetCUBIN(prog: rtc::nvrtcProgram, cubin: *mut c_char) -> rtc::nvrtcResult;
    fn nvrtcGetCUBINSize(prog: rtc::nvrtcProgram, cubin_size_ret: *mut usize) -> rtc::nvrtcResult;
    fn nvrtcGetNumSupportedArchs(num_archs: *mut c_int) -> rtc::nvrtcResult;
    fn nvrtcGetPTX(prog: rtc::nvrtcProgram, ptx: *mut c_char) -> rtc::nvrtcResult;
    fn nvrtcGetPTXSize(prog: rtc::nvrtcProgram, ptx_size_ret: *mut usize) -> rtc::nvrtcResult;
    fn nvrtcGetProgramLog(prog: rtc::nvrtcProgram, log: *mut c_char) -> rtc::nvrtcResult;
    fn nvrtcGetProgramLogSize(prog: rtc::nvrtcProgram, log_size_ret: *mut usize) -> rtc::nvrtcResult;
    fn nvrtcGetSupportedArchs(supported_archs: *mut c_int) -> rtc::nvrtcResult;
    fn nvrtcVersion(major: *mut c_int, minor: *mut c_int) -> rtc::nvrtcResult;
}

functions! { CUBLASLT, blas:
    fn cublasLtCreate(light_handle: *mut blas::cublasLtHandle_t) -> blas::cublasStatus_t;
    fn cublasLtDestroy(light_handle: blas::cublasLtHandle_t) -> blas::cublasStatus_t;
    fn cublasLtGetVersion() -> usize;
    fn cublasLtMatmul(
        light_handle: blas::cublasLtHandle_t, compute_desc: blas::cublasLtMatmulDesc_t, alpha: *const c_void,
        a: *const c_void, adesc: blas::cublasLtMatrixLayout_t, b: *const c_void, bdesc: blas::cublasLtMatrixLayout_t,
        beta: *const c_void, c: *const c_void, cdesc: blas::cublasLtMatrixLayout_t, d: *mut c_void,
        ddesc: blas::cublasLtMatrixLayout_t, algo: *const blas::cublasLtMatmulAlgo_t, workspace: *mut c_void,
        workspace_size_in_bytes: usize, stream: blas::cudaStream_t
    ) -> blas::cublasStatus_t;
    fn cublasLtMatmulAlgoGetHeuristic(
        light_handle: blas::cublasLtHandle_t, operation_desc: blas::cublasLtMatmulDesc_t,
        adesc: blas::cublasLtMatrixLayout_t, bdesc: blas::cublasLtMatrixLayout_t,
        cdesc: blas::cublasLtMatrixLayout_t, ddesc: blas::cublasLtMatrixLayout_t,
        preference: blas::cublasLtMatmulPreference_t, requested_algo_count: c_int,
        heuristic_results_array: *mut blas::cublasLtMatmulHeuristicResult_t, return_algo_count: *mut c_int
    ) -> blas::cublasStatus_t;
    fn cublasLtMatmulDescCreate(
        matmul_desc: *mut blas::cublasLtMatmulDesc_t, compute_kind: blas::cublasComputeType_t,
        scale_kind: blas::cudaDataType_t
    ) -> blas::cublasStatus_t;
    fn cublasLtMatmulDescDestroy(matmul_desc: blas::cublasLtMatmulDesc_t) -> blas::cublasStatus_t;
    fn cublasLtMatmulDescSetAttribute(
        matmul_desc: blas::cublasLtMatmulDesc_t, attr: blas::cublasLtMatmulDescAttributes_t, buf: *const c_void,
        size_in_bytes: usize
    ) -> blas::cublasStatus_t;
    fn cublasLtMatmulPreferenceCreate(pref: *mut blas::cublasLtMatmulPreference_t) -> blas::cublasStatus_t;
    fn cublasLtMatmulPreferenceDestroy(pref: blas::cublasLtMatmulPreference_t) -> blas::cublasStatus_t;
    fn cublasLtMatmulPreferenceSetAttribute(
        pref: blas::cublasLtMatmulPreference_t, attr: blas::cublasLtMatmulPreferenceAttributes_t, buf: *const c_void,
        size_in_bytes: usize
    ) -> blas::cublasStatus_t;
    fn cublasLtMatrixLayoutCreate(
        mat_layout: *mut blas::cublasLtMatrixLayout_t, kind: blas::cudaDataType, rows: u64, cols: u64, ld: i64
    ) -> blas::cublasStatus_t;
    fn cublasLtMatrixLayoutDestroy(mat_layout: blas::cublasLtMatrixLayout_t) -> blas::cublasStatus_t;
    fn cublasLtMatrixLayoutSetAttribute(
        mat_layout: blas::cublasLtMatrixLayout_t, attr: blas::cublasLtMatrixLayoutAttribute_t, buf: *const c_void,
        size_in_bytes: usize
    ) -> blas::cublasStatus_t;
}

functions! { CUDNN, dnn:
    fn cudnnBackendCreateDescriptor(
        descriptor_kind: dnn::cudnnBackendDescriptorType_t, descriptor: *mut dnn::cudnnBackendDescriptor_t
    ) -> dnn::cudnnStatus_t;
    fn cudnnBackendDestroyDescriptor(descriptor: dnn::cudnnBackendDescriptor_t) -> dnn::cudnnStatus_t;
    fn cudnnBackendExecute(
        handle: dnn::cudnnHandle_t, execution_plan: dnn::cudnnBackendDescriptor_t,
        variant_pack: dnn::cudnnBackendDescriptor_t
    ) -> dnn::cudnnStatus_t;
    fn cudnnBackendFinalize(descriptor: dnn::cudnnBackendDescriptor_t) -> dnn::cudnnStatus_t;
    fn cudnnBackendGetAttribute(
        descriptor: dnn::cudnnBackendDescriptor_t, attribute_name: dnn::cudnnBackendAttributeName_t,
        attribute_kind: dnn::cudnnBackendAttributeType_t, requested_element_count: i64, element_count: *mut i64,
        array_of_elements: *mut c_void
    ) -> dnn::cudnnStatus_t;
    fn cudnnBackendSetAttribute(
        descriptor: dnn::cudnnBackendDescriptor_t, attribute_name: dnn::cudnnBackendAttributeName_t,
        attribute_kind: dnn::cudnnBackendAttributeType_t, element_count: i64, array_of_elements: *const c_void
    ) -> dnn::cudnnStatus_t;
    fn cudnnCreate(handle: *mut dnn::cudnnHandle_t) -> dnn::cudnnStatus_t;
    fn cudnnDestroy(handle: dnn::cudnnHandle_t) -> dnn::cudnnStatus_t;
    fn cudnnGetLastErrorString(message: *mut c_char, max_size: usize);
    fn cudnnGetVersion() -> usize;
    fn cudnnSetStream(handle: dnn::cudnnHandle_t, stream_id: dnn::cudaStream_t) -> dnn::cudnnStatus_t;
}
