//! Carries the bytes of a GPU's buffers through host memory, which is all that transports can use.

use std::thread;

use bytes::Bytes;
use futures::channel::oneshot;
use tensorferry::{ErrorKind, Result};
use tensorferry_memory::{
    Buffer, Pool, Target,
    cuda::{DeviceBuffer, copy_from_device, copy_to_device},
};

/// The buffers of one call that are on a GPU, each with its position among all of the call's.
#[derive(Default)]
pub struct Staging(Vec<(usize, DeviceBuffer)>);

impl Staging {
    pub fn add(&mut self, position: usize, buffer: DeviceBuffer) {
        self.0.push((position, buffer));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Puts a copy of each buffer at its position in `sources`.
    pub async fn download(self, pool: &Pool, sources: &mut [Bytes]) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let (mut room, filled) = self.room(pool)?;
        let places = Vec::from_iter(self.0.iter().map(|(at, buffer)| (*at, buffer.bytes())));
        let pairs = self.0.into_iter().map(|(_, buffer)| {
            let host = room.split_to(buffer.bytes());
            (buffer, host)
        });
        let mut pairs = Vec::from_iter(pairs);
        drop(room);
        on_own_thread(move || copy_from_device(&mut pairs)).await?;
        let mut filled = Bytes::from_owner(filled.await);
        for (position, bytes) in places {
            sources[position] = filled.split_to(bytes);
        }
        Ok(())
    }

    /// Puts host memory of each buffer's size at its position in `targets`.
    pub fn substitute(&self, pool: &Pool, targets: &mut [Target]) -> Result<()> {
        if !self.is_empty() {
            let (mut room, _) = self.room(pool)?;
            for (position, buffer) in &self.0 {
                targets[*position] = room.split_to(buffer.bytes());
            }
        }
        Ok(())
    }

    /// Copies the substitutes to their buffers. `filled` has the bytes that each target was given.
    pub async fn upload(self, mut targets: Vec<Target>, filled: &[usize]) -> Result<()> {
        let wanted = self.0.into_iter().filter(|&(position, _)| filled[position] > 0);
        let mut pairs =
            Vec::from_iter(wanted.map(|(at, buffer)| (buffer, targets[at].split_to(filled[at]))));
        on_own_thread(move || copy_to_device(&mut pairs)).await
    }

    fn room(&self, pool: &Pool) -> Result<(Target, impl Future<Output = Buffer> + use<>)> {
        let bytes = self.0.iter().map(|(_, buffer)| buffer.bytes()).fold(0, usize::saturating_add);
        let buffer = pool.take(bytes).map_err(|error| {
            ErrorKind::Io.error(format!("no host memory for {bytes} bytes of a GPU's: {error}"))
        })?;
        Ok(Target::over(buffer))
    }
}

/// The driver blocks, and the thread that polls a call also serves others. A call that is cancelled
/// still ends only after `copy`, which holds the caller's buffers.
async fn on_own_thread(copy: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let (sender, receiver) = oneshot::channel();
    thread::Builder::new()
        .name("ferry-cuda".into())
        .spawn(move || _ = sender.send(copy()))
        .map_err(|error| ErrorKind::Io.error(format!("cannot start a thread: {error}")))?;
    receiver.await.unwrap_or_else(|_| Err(ErrorKind::Io.error("the copy for the GPU panicked")))
}
