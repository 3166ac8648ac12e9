//! The server on a thread of its own, beside a live view that shares the probe.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread::JoinHandle;

use anyhow::{Error, Result};
use emb_decoder::elf::Elf;
use emb_link::Target;

use super::Server;

/// A running server. Dropping it ends any session, which leaves the core running with no
/// breakpoints, so drop it before the link.
pub struct Background {
    address: SocketAddr,
    stop: Arc<AtomicBool>,
    failures: Receiver<Error>,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    /// Serves `target` on `address`. The core is not touched until a debugger connects.
    pub fn start(
        address: SocketAddr,
        elf: Elf,
        mut target: impl Target + Send + 'static,
    ) -> Result<Self> {
        Self::spawn(address, elf, move |server, stop, report| {
            server.serve_target(&mut target, stop, report)
        })
    }

    /// Serves on `address`, in front of the GDB server at `upstream`.
    pub fn in_front_of(address: SocketAddr, elf: Elf, upstream: SocketAddr) -> Result<Self> {
        Self::spawn(address, elf, move |server, stop, report| {
            server.serve_in_front_of(&upstream.to_string(), stop, report)
        })
    }

    fn spawn(
        address: SocketAddr,
        elf: Elf,
        serve: impl FnOnce(&Server, &dyn Fn() -> bool, &mut dyn FnMut(Error)) -> Result<()>
        + Send
        + 'static,
    ) -> Result<Self> {
        /// Failures that nobody collects are dropped past this many.
        const KEPT: usize = 16;
        let server = Server::bind(address, elf)?;
        let (address, stop) = (server.address()?, Arc::new(AtomicBool::new(false)));
        let (sender, failures) = mpsc::sync_channel(KEPT);
        let stopped = Arc::clone(&stop);
        let thread = std::thread::spawn(move || {
            let mut report = |failure| drop(sender.try_send(failure));
            let ended = serve(&server, &|| stopped.load(Ordering::Relaxed), &mut report);
            ended.unwrap_or_else(report);
        });
        Ok(Self {
            address,
            stop,
            failures,
            thread: Some(thread),
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Why a session failed, once for each that did.
    pub fn next_failure(&self) -> Option<Error> {
        self.failures.try_recv().ok()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        // A panic of that thread has been printed already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
