//! The thread that owns the probe, or QEMU.

use std::ffi::OsString;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Instant;

use emb_decoder::elf::Elf;
use emb_decoder::input::Input;

use super::remote::Access;
use super::{Condition, Outlet, Request, Starting, Watcher};
use crate::cortex_m::DHCSR;
use crate::qemu::Qemu;
use crate::{LinkError, ProbeArgs, ProbeLink, Startup, Target};

/// A target's memory, and what else the thread needs to know of it.
pub(super) trait Board: Target {
    /// Whether its clock can be judged by the host's.
    const KEEPS_REAL_TIME: bool;

    /// Why it is gone for good, if it is.
    fn end(&mut self) -> Option<String>;
}

impl Board for ProbeLink {
    const KEEPS_REAL_TIME: bool = true;

    fn end(&mut self) -> Option<String> {
        None
    }
}

impl Board for Qemu {
    // It falls behind on a busy host, and stops at a breakpoint.
    const KEEPS_REAL_TIME: bool = false;

    fn end(&mut self) -> Option<String> {
        self.cause_of_end()
    }
}

/// A board, its name for a title, and its watcher.
type Started<B> = Result<(B, String, Watcher), LinkError>;

pub(super) fn run<B: Board>(
    started: Started<B>,
    report: &dyn Fn(Starting),
    outlet: &Outlet,
    requests: &Receiver<Request>,
) {
    let (mut link, name, mut watcher) = match started {
        Ok(started) => started,
        Err(error) => return report(Starting::Done(Err(error))),
    };
    outlet.status().target = name;
    report(Starting::Done(Ok(())));

    let mut next_poll = Instant::now();
    let send = |watcher: &mut Watcher| {
        let counts = |input: &Input| B::KEEPS_REAL_TIME || !matches!(input, Input::HostTime(_));
        (watcher.inputs().filter(counts)).for_each(|input| outlet.send(input));
    };
    loop {
        if let Some(cause) = link.end() {
            outlet.status().condition = Condition::Ended(Some(cause));
            return;
        }
        // At most one request between two polls that are due, so that neither starves the other.
        match requests.recv_timeout(next_poll.saturating_duration_since(Instant::now())) {
            Ok(Request::Access(access)) => serve(access, &mut link, &mut watcher),
            Ok(Request::Classes(classes)) => watcher.set_classes(classes),
            Ok(Request::Stop) | Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {}
        }
        let now = Instant::now();
        if now >= next_poll {
            next_poll = watcher.poll(&mut link, now);
            watcher.describe(&mut outlet.status());
        }
        send(&mut watcher);
    }
    watcher.detach(&mut link);
    send(&mut watcher);
}

pub(super) fn start_qemu(machine: &str, elf: &Elf, options: &[OsString]) -> Started<Qemu> {
    let mut watcher = Watcher::new(elf)?;
    watcher.expect_new_boot();
    let qemu = Qemu::start(machine, elf.path(), options)?;
    Ok((qemu, format!("QEMU {machine}"), watcher))
}

pub(super) fn start_probe(
    probe: &ProbeArgs,
    elf: &Elf,
    startup: Startup,
    report: &dyn Fn(Starting),
) -> Started<ProbeLink> {
    let mut watcher = Watcher::new(elf)?;
    let mut link = probe.start(startup, elf, &mut |step| report(Starting::Progress(step)))?;
    if startup != Startup::Attach {
        watcher.expect_new_boot();
    }
    watcher.check_firmware(&mut link)?;
    let name = link.chip().to_owned();
    Ok((link, name, watcher))
}

fn serve(access: Access, link: &mut impl Target, watcher: &mut Watcher) {
    let Access {
        address,
        is_write,
        mut bytes,
        reply,
    } = access;
    let result = if is_write {
        if address == DHCSR {
            // This may resume a core whose halt no poll has seen.
            watcher.look_for_halt(link);
        }
        link.write(address, &bytes)
    } else {
        link.read(address, &mut bytes)
    };
    // The caller waits for this, unless its thread has died.
    let _ = reply.send(result.map(|()| bytes));
}
