//! Halts, and a clock that misbehaves. QEMU's counter stops with the core, so the tests move it.

use emb_board::{Order, Puppet};
use emb_decoder::model::ClockFault;

use super::rig::{Watch, on_probe};

const COUNTER: u32 = 0x4002_8018;
const PRESCALER: u32 = 0x4002_801C;
const HZ: u32 = 25_000_000;
const MINUTE_NS: u64 = 60_000_000_000;

fn skip_a_minute(puppet: &Puppet) {
    let later = puppet
        .board
        .read_word(COUNTER)
        .unwrap()
        .wrapping_add(60 * HZ);
    puppet.board.write(COUNTER, &later.to_le_bytes()).unwrap();
}

/// The latency of `FIRST`, which is pending while `meanwhile` runs.
fn latency_across(meanwhile: impl Fn(&Puppet, &mut Watch)) -> Option<u64> {
    let puppet = Puppet::start().unwrap();
    let mut watch = Watch::of(&puppet);
    puppet.order(Order::Stick).unwrap();
    watch.until("the submits", |seen| {
        seen.queue().is_some_and(|(_, pending)| pending.len() == 2)
    });
    meanwhile(&puppet, &mut watch);
    puppet.order(Order::Unstick).unwrap();
    watch.until("the starts", |seen| seen.queue() == Some((None, vec![])));
    let starts = watch.quit().story.starts;
    starts
        .into_iter()
        .find(|(item, _)| item == "FIRST")
        .unwrap()
        .1
}

#[test]
fn a_minute_at_a_breakpoint_is_no_latency() {
    let latency = latency_across(|puppet, watch| {
        puppet.probe.halt().unwrap();
        watch.until_it_says("halted");
        skip_a_minute(puppet);
        puppet.probe.resume().unwrap();
    });
    assert_eq!(latency, None);
}

#[test]
fn the_same_minute_with_no_halt_is_latency() {
    assert!(latency_across(|puppet, _| skip_a_minute(puppet)) >= Some(MINUTE_NS));
}

#[test]
fn time_stays_right_across_wraps_of_the_counter() {
    let puppet = Puppet::start().unwrap();
    let mut watch = Watch::of(&puppet);
    // The counter wraps every 172 seconds.
    for _ in 0..7 {
        skip_a_minute(&puppet);
        puppet.order(Order::Steps(1)).unwrap();
        watch.catch_up(&puppet);
    }
    let seen = watch.quit();
    seen.assert_whole(&[10]);
    assert!((7 * MINUTE_NS..9 * MINUTE_NS).contains(&seen.model.now()));
}

#[test]
fn a_clock_at_another_rate_than_declared_is_reported() {
    let puppet = Puppet::start().unwrap();
    puppet.board.write(PRESCALER, &3u32.to_le_bytes()).unwrap();
    puppet.order(Order::Tick).unwrap();
    let mut watch = Watch::start(&mut on_probe(&puppet));
    let seen = watch.until("a clock fault", |seen| seen.health().clock_fault.is_some());
    let Some(ClockFault::Rate {
        measured_hz,
        declared_hz: HZ,
    }) = seen.health().clock_fault
    else {
        panic!("{:?}", seen.health());
    };
    assert!(measured_hz < u64::from(HZ) / 2);
    watch.quit();
    assert!(
        watch.output().contains("not the declared"),
        "{}",
        watch.output()
    );
}

#[test]
fn a_stopped_clock_is_reported_and_gives_no_zero_latency() {
    let puppet = Puppet::start().unwrap();
    let mut watch = Watch::of(&puppet);
    puppet
        .board
        .write(PRESCALER, &(1u32 << 31).to_le_bytes())
        .unwrap();
    puppet.order(Order::Steps(100)).unwrap();
    watch.until("a clock fault", |seen| {
        seen.health().clock_fault == Some(ClockFault::Stopped)
    });
    let starts = watch.quit().story.starts;
    assert!(
        starts.iter().all(|(_, latency)| *latency != Some(0)),
        "{starts:?}"
    );
}
