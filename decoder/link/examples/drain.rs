//! How fast a full 1 KiB ring is emptied when a round trip to the probe takes 1 ms, by embtop's
//! link and by a bare loop over probe-rs's `UpChannel::read`.
//!
//! `cargo run --release -p emb-link --example drain`

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use emb_board::{Fault, Firmware, Order, Puppet};
use emb_decoder::elf::Elf;
use emb_decoder::input::Input;
use emb_link::{Live, ProbeArgs, Source, Startup};
use probe_rs::Permissions;
use probe_rs::probe::DebugProbeSelector;
use probe_rs::probe::list::Lister;
use probe_rs::rtt::Rtt;

const WARM_UP: Duration = Duration::from_millis(500);
const RUN: Duration = Duration::from_secs(2);
const RUNS: usize = 5;

#[derive(Clone, Copy)]
struct Rate {
    per_second: f64,
    per_round_trip: f64,
}

fn main() -> Result<()> {
    let firmware = Firmware::new("puppet").env("PUPPET_SMALL_RING", "1");
    let puppet = Puppet::start_with(firmware, |qemu| qemu)?;
    puppet
        .probe
        .inject(Fault::Delay(Duration::from_millis(1)))?;
    puppet.order(Order::Flood)?;

    let (mut peer, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        peer.push(bare_loop(&puppet)?);
        ours.push(link(&puppet)?);
    }
    let [peer, ours] = [("probe-rs", peer), ("emb-link", ours)].map(|(name, mut rates)| {
        rates.sort_by(|a, b| a.per_second.total_cmp(&b.per_second));
        let median = rates[RUNS / 2];
        println!(
            "{name}  {:4.0} KB/s  {:4.0} bytes a round trip",
            median.per_second / 1e3,
            median.per_round_trip
        );
        median
    });
    println!(
        "ratio     {:.2}       {:.2}",
        ours.per_second / peer.per_second,
        ours.per_round_trip / peer.per_round_trip
    );
    Ok(())
}

fn bare_loop(puppet: &Puppet) -> Result<Rate> {
    let selector: DebugProbeSelector = puppet.probe.selector().parse()?;
    let probe = Lister::new().open(selector)?;
    let mut session = probe.attach(puppet.board.chip(), Permissions::new())?;
    let mut core = session.core(0)?;
    let block = puppet.image.address_of("_SEGGER_RTT")?;
    let mut rtt = Rtt::attach_at(&mut core, block.into())?;
    let channel = rtt.up_channel(1).context("no trace channel")?;
    let mut buffer = [0; 1024];
    measure(puppet, || Ok(channel.read(&mut core, &mut buffer)?))
}

fn link(puppet: &Puppet) -> Result<Rate> {
    let source = Source::Probe {
        probe: ProbeArgs::new(puppet.board.chip(), &puppet.probe.selector()),
        elf: Elf::open(&puppet.image.elf)?,
        startup: Startup::Attach,
    };
    let live = Live::start(source, &mut |_| {})?;
    measure(puppet, || match live.recv_timeout(RUN) {
        Some(Input::Trace(bytes)) => Ok(bytes.len()),
        _ => Ok(0),
    })
}

fn measure(puppet: &Puppet, mut read: impl FnMut() -> Result<usize>) -> Result<Rate> {
    while read()? == 0 {}
    let mut read_for = |duration| {
        let (start, trips, mut bytes) = (Instant::now(), puppet.probe.log().round_trips, 0);
        while start.elapsed() < duration {
            bytes += read()?;
        }
        Ok(Rate {
            per_second: bytes as f64 / start.elapsed().as_secs_f64(),
            per_round_trip: bytes as f64 / (puppet.probe.log().round_trips - trips) as f64,
        })
    };
    read_for(WARM_UP).and_then(|_| read_for(RUN))
}
