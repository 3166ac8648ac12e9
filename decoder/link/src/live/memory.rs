//! The thread that owns the probe.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Instant;

use emb_decoder::elf::Elf;
use emb_decoder::memory::Memory;

use super::remote::Access;
use super::{Outlet, Request, Starting, Watcher};
use crate::cortex_m::DHCSR;
use crate::{LinkError, ProbeArgs, ProbeLink, Startup, Target};

pub(super) fn run(
    probe: &ProbeArgs,
    elf: &Elf,
    startup: Startup,
    report: &dyn Fn(Starting),
    outlet: &Outlet,
    requests: &Receiver<Request>,
) {
    let (mut link, mut watcher) = match start(probe, elf, startup, report) {
        Ok(started) => started,
        Err(error) => return report(Starting::Done(Err(error))),
    };
    outlet.status().target = link.chip().to_owned();
    report(Starting::Done(Ok(())));

    let mut next_poll = Instant::now();
    loop {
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
        watcher.inputs().for_each(|input| outlet.send(input));
    }
    watcher.detach(&mut link);
    watcher.inputs().for_each(|input| outlet.send(input));
}

fn start(
    probe: &ProbeArgs,
    elf: &Elf,
    startup: Startup,
    report: &dyn Fn(Starting),
) -> Result<(ProbeLink, Watcher), LinkError> {
    let mut watcher = Watcher::new(elf)?;
    let mut link = probe.start(startup, elf, &mut |step| report(Starting::Progress(step)))?;
    if startup != Startup::Attach {
        watcher.expect_new_boot();
    }
    watcher.check_firmware(&mut link)?;
    Ok((link, watcher))
}

fn serve(access: Access, link: &mut ProbeLink, watcher: &mut Watcher) {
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
