//! Memory on a GPU, through the CUDA driver that the process has loaded. It never loads one.

use std::{
    ffi::{CStr, c_int, c_uint, c_void},
    ops::Range,
    ptr,
    sync::OnceLock,
};

use tensorferry_protocol::{ErrorKind, Result};

use crate::Keepalive;

/// The GPU that some memory is on.
#[derive(Clone, Copy)]
pub struct Device {
    driver: &'static Driver,
    ordinal: c_int,
    /// 0 for memory that belongs to no context, as that of a pool or of `cuMemMap`.
    context: usize,
}

impl Device {
    /// None unless a driver is loaded, and says that this is device memory.
    pub fn at(address: usize) -> Option<Self> {
        let driver = Driver::loaded()?;
        let (mut memory_type, mut ordinal, mut context): (c_uint, c_int, usize) = (0, 0, 0);
        let mut attributes = [ATTRIBUTE_MEMORY_TYPE, ATTRIBUTE_DEVICE_ORDINAL, ATTRIBUTE_CONTEXT];
        let mut values: [*mut c_void; 3] =
            [(&raw mut memory_type).cast(), (&raw mut ordinal).cast(), (&raw mut context).cast()];
        // SAFETY: each value has its attribute's type, and the driver only looks the address up.
        let status = unsafe {
            (driver.attributes)(3, attributes.as_mut_ptr(), values.as_mut_ptr(), address as u64)
        };
        (status == 0 && memory_type == MEMORY_TYPE_DEVICE).then_some(Self {
            driver,
            ordinal,
            context,
        })
    }

    fn is(&self, other: &Self) -> bool {
        (self.ordinal, self.context) == (other.ordinal, other.context)
    }

    /// Runs `start` in the memory's context, and waits for the copies that it has started, even if
    /// it failed. They go on the default stream, and so follow the work that is queued there.
    fn run(&self, start: impl FnOnce() -> Result<()>) -> Result<()> {
        let driver = self.driver;
        let in_context = |context| {
            // SAFETY: the context is the driver's own, and what is pushed is popped.
            unsafe {
                self.check("cuCtxPushCurrent", (driver.push_context)(context))?;
                let started = start();
                let finished = (driver.synchronize)(DEFAULT_STREAM);
                (driver.pop_context)(&mut 0);
                started.and(self.check("cuStreamSynchronize", finished))
            }
        };
        if self.context != 0 {
            return in_context(self.context);
        }
        let (mut device, mut primary) = (0, 0);
        // SAFETY: both write one value, and what is retained is released.
        unsafe {
            self.check("cuDeviceGet", (driver.device)(&mut device, self.ordinal))?;
            self.check("cuDevicePrimaryCtxRetain", (driver.retain_primary)(&mut primary, device))?;
            let outcome = in_context(primary);
            (driver.release_primary)(device);
            outcome
        }
    }

    fn check(&self, call: &str, status: Status) -> Result<()> {
        let kind = match status {
            0 => return Ok(()),
            ERROR_INVALID_VALUE => ErrorKind::InvalidInput,
            _ => ErrorKind::Io,
        };
        Err(kind.error(format!("{call} failed on GPU {} with CUDA error {status}", self.ordinal)))
    }
}

/// A range of a GPU's memory. Its bytes can be reached only by a copy.
pub struct DeviceBuffer {
    device: Device,
    addresses: Range<usize>,
    _owner: Keepalive,
}

impl DeviceBuffer {
    /// # Safety
    /// The range must stay allocated, and be changed by nothing else, until `owner` drops.
    pub unsafe fn from_raw(device: Device, addresses: Range<usize>, owner: Keepalive) -> Self {
        Self { device, addresses, _owner: owner }
    }

    pub fn bytes(&self) -> usize {
        self.addresses.len()
    }
}

/// Fills each host buffer from the front of its device buffer, and blocks until all are filled.
pub fn copy_from_device<H: AsMut<[u8]>>(pairs: &mut [(DeviceBuffer, H)]) -> Result<()> {
    copy_each(pairs, |buffer, host| {
        let (device, host) = (&buffer.device, host.as_mut());
        assert!(host.len() <= buffer.bytes());
        let (from, to) = (buffer.addresses.start as u64, host.as_mut_ptr().cast());
        // SAFETY: both ranges are held until the stream has finished.
        let status = unsafe { (device.driver.to_host)(to, from, host.len(), DEFAULT_STREAM) };
        device.check("cuMemcpyDtoHAsync", status)
    })
}

/// Copies each host buffer to the front of its device buffer, and blocks until all have arrived.
pub fn copy_to_device<H: AsRef<[u8]>>(pairs: &mut [(DeviceBuffer, H)]) -> Result<()> {
    copy_each(pairs, |buffer, host| {
        let (device, host) = (&buffer.device, H::as_ref(host));
        assert!(host.len() <= buffer.bytes());
        let (from, to) = (host.as_ptr().cast(), buffer.addresses.start as u64);
        // SAFETY: as above.
        let status = unsafe { (device.driver.to_device)(to, from, host.len(), DEFAULT_STREAM) };
        device.check("cuMemcpyHtoDAsync", status)
    })
}

fn copy_each<H>(
    pairs: &mut [(DeviceBuffer, H)],
    start: impl Fn(&DeviceBuffer, &mut H) -> Result<()>,
) -> Result<()> {
    pairs.chunk_by_mut(|one, next| one.0.device.is(&next.0.device)).try_for_each(|run| {
        let device = run[0].0.device;
        device.run(|| run.iter_mut().try_for_each(|(buffer, host)| start(buffer, host)))
    })
}

// The names and values below are those of `cuda.h`. A context or a stream is a pointer.
type Status = c_uint;

const ATTRIBUTE_CONTEXT: c_uint = 1;
const ATTRIBUTE_MEMORY_TYPE: c_uint = 2;
const ATTRIBUTE_DEVICE_ORDINAL: c_uint = 9;
const MEMORY_TYPE_DEVICE: c_uint = 2;
const ERROR_INVALID_VALUE: Status = 1;
const DEFAULT_STREAM: usize = 0;

struct Driver {
    attributes: unsafe extern "C" fn(c_uint, *mut c_uint, *mut *mut c_void, u64) -> Status,
    device: unsafe extern "C" fn(*mut c_int, c_int) -> Status,
    retain_primary: unsafe extern "C" fn(*mut usize, c_int) -> Status,
    release_primary: unsafe extern "C" fn(c_int) -> Status,
    push_context: unsafe extern "C" fn(usize) -> Status,
    pop_context: unsafe extern "C" fn(*mut usize) -> Status,
    to_host: unsafe extern "C" fn(*mut c_void, u64, usize, usize) -> Status,
    to_device: unsafe extern "C" fn(u64, *const c_void, usize, usize) -> Status,
    synchronize: unsafe extern "C" fn(usize) -> Status,
}

impl Driver {
    /// Only success is remembered, since the process may load the driver later.
    fn loaded() -> Option<&'static Self> {
        static DRIVER: OnceLock<Driver> = OnceLock::new();
        DRIVER.get().or_else(|| Self::find().map(|found| DRIVER.get_or_init(|| found)))
    }

    fn find() -> Option<Self> {
        // SAFETY: `RTLD_NOLOAD` runs no code, and the handle is never closed. Each field has the
        // type that `cuda.h` gives its function.
        unsafe {
            let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
            let library = ptr::NonNull::new(libc::dlopen(c"libcuda.so.1".as_ptr(), flags))?;
            Some(Self {
                attributes: function(library, c"cuPointerGetAttributes")?,
                device: function(library, c"cuDeviceGet")?,
                retain_primary: function(library, c"cuDevicePrimaryCtxRetain")?,
                release_primary: function(library, c"cuDevicePrimaryCtxRelease_v2")?,
                push_context: function(library, c"cuCtxPushCurrent_v2")?,
                pop_context: function(library, c"cuCtxPopCurrent_v2")?,
                to_host: function(library, c"cuMemcpyDtoHAsync_v2")?,
                to_device: function(library, c"cuMemcpyHtoDAsync_v2")?,
                synchronize: function(library, c"cuStreamSynchronize")?,
            })
        }
    }
}

/// # Safety
/// `library` must be an open handle, and `F` the type of a pointer to its function `name`.
unsafe fn function<F>(library: ptr::NonNull<c_void>, name: &CStr) -> Option<F> {
    // SAFETY: promised by the caller.
    unsafe {
        let found = libc::dlsym(library.as_ptr(), name.as_ptr());
        (!found.is_null()).then(|| std::mem::transmute_copy(&found))
    }
}
