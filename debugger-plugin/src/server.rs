//! A GDB server that adds kernel threads and `monitor emb` to a bare core.
//!
//! The core is behind another GDB server, behind a probe, or in a dump. Whatever does not concern
//! threads passes through, so flashing, semihosting and the other server's monitor commands still work.

mod background;
mod core_stub;
mod dump_stub;
mod flashing;
mod replies;
mod session;
mod threads;

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use emb_decoder::elf::Elf;
use emb_link::Target;
use emb_link::gdb::{Client, Connection, GdbError};

use crate::dump::Dump;
pub use background::Background;
use core_stub::CoreStub;
use dump_stub::DumpStub;
use session::Session;

/// Where the server listens unless told otherwise. A GDB port gives full control of the target,
/// with no password.
pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// How often an idle server looks for a debugger, or for the order to stop.
const IDLE_POLL: Duration = Duration::from_millis(50);

/// A debugger speaks as soon as it has connected.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const GREETING_POLL: Duration = Duration::from_millis(5);

/// A listening GDB server.
pub struct Server {
    listener: TcpListener,
    elf: Elf,
}

impl Server {
    /// Listens on `address`. Port 0 picks a free one.
    pub fn bind(address: SocketAddr, elf: Elf) -> Result<Self> {
        let listener = TcpListener::bind(address).map_err(|cause| {
            anyhow::anyhow!("cannot listen on {address}: {cause}; choose another port")
        })?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, elf })
    }

    /// Where it listens.
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// Serves one debugger after another from a probe, until `stop` returns true.
    ///
    /// The core runs undisturbed between sessions, and is left running with no breakpoints after
    /// each. `report` is told why a session failed.
    pub fn serve_target(
        &self,
        target: &mut dyn Target,
        stop: &dyn Fn() -> bool,
        report: &mut dyn FnMut(anyhow::Error),
    ) -> Result<()> {
        while let Some(debugger) = self.accept(stop)? {
            let core = CoreStub::attach(target).and_then(|core| Client::new(Box::new(core)));
            self.session(debugger, core, stop)
                .unwrap_or_else(&mut *report);
        }
        Ok(())
    }

    /// Like [`Server::serve_target`], in front of the GDB server at `upstream`.
    pub fn serve_in_front_of(
        &self,
        upstream: &str,
        stop: &dyn Fn() -> bool,
        report: &mut dyn FnMut(anyhow::Error),
    ) -> Result<()> {
        while let Some(debugger) = self.accept(stop)? {
            self.session(debugger, Client::connect(upstream), stop)
                .unwrap_or_else(&mut *report);
        }
        Ok(())
    }

    /// Like [`Server::serve_target`], for a dump.
    pub fn serve_dump(
        &self,
        dump: &Dump,
        stop: &dyn Fn() -> bool,
        report: &mut dyn FnMut(anyhow::Error),
    ) -> Result<()> {
        while let Some(debugger) = self.accept(stop)? {
            let core = Client::new(Box::new(DumpStub::new(dump.clone())));
            self.session(debugger, core, stop)
                .unwrap_or_else(&mut *report);
        }
        Ok(())
    }

    fn accept(&self, stop: &dyn Fn() -> bool) -> Result<Option<TcpStream>> {
        while !stop() {
            match self.listener.accept() {
                Ok((debugger, _)) => {
                    if opens_like_a_debugger(&debugger, stop) {
                        return Ok(Some(debugger));
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    std::thread::sleep(IDLE_POLL)
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => return Err(error).context("cannot accept a debugger"),
            }
        }
        Ok(None)
    }

    fn session(
        &self,
        debugger: TcpStream,
        core: Result<Client<'_>, GdbError>,
        stop: &dyn Fn() -> bool,
    ) -> Result<()> {
        Ok(Session::new(Connection::new(debugger)?, core?, self.elf.clone(), stop).run()?)
    }
}

/// A port scan must not halt the core, nor a web page, which can send its request to any local port.
fn opens_like_a_debugger(peer: &TcpStream, stop: &dyn Fn() -> bool) -> bool {
    const INTERRUPT: u8 = 3;
    let (mut first, start) = ([0], Instant::now());
    let is_silent = |error: std::io::Error| error.kind() == ErrorKind::WouldBlock;
    if peer.set_nonblocking(true).is_ok() {
        while peer.peek(&mut first).is_err_and(is_silent)
            && start.elapsed() < GREETING_TIMEOUT
            && !stop()
        {
            std::thread::sleep(GREETING_POLL);
        }
    }
    matches!(first, [b'+' | b'$' | INTERRUPT]) && peer.set_nonblocking(false).is_ok()
}
